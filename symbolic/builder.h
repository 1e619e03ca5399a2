// Records calls as statements. Every front end and rewrite goes through it.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"

namespace sirocco {

class Builder {
 public:
  using Results = absl::StatusOr<std::vector<Tensor>>;

  explicit Builder(std::string name);
  // Appends to an existing graph.
  explicit Builder(Graph graph);

  Expr AddSymbol(SymbolRange range);
  absl::StatusOr<Tensor> AddInput(std::string name, TensorType type,
                                  int overlap_group = -1,
                                  bool stop_gradient = true);
  void AddIntegerInput(std::string name, Expr value);

  // These apply to the statements recorded from now on.
  void SetOrigin(OriginRef origin);
  void SetFastMath(bool fast_math);
  void SetContexts(ContextStack contexts) { contexts_ = std::move(contexts); }
  const ContextStack& contexts() const { return contexts_; }
  // ContextGuard pairs these. Popping an empty stack does nothing.
  void PushContext(Context context);
  void PopContext();

  // Appends one statement, or fails and leaves the graph as it was. An error
  // opens with the op and ends with the origin. New storage is dense, and by
  // default follows the operands' order of axes for an elementwise op or cast,
  // and is row-major otherwise. The keyword "result_strides" sets other dense
  // strides for the first result.
  Results Call(absl::string_view op, std::vector<Argument> arguments,
               Keywords keywords = {});
  // The same, where the first argument is the receiver and must be a tensor.
  Results CallMethod(absl::string_view op, std::vector<Argument> arguments,
                     Keywords keywords = {});
  // The host knows what its op gives: `results` are dense, with offset 0.
  Results HostCall(int64_t id, std::string name, Argument::List operands,
                   const std::vector<TensorType>& results);

  // These call a finished graph. The tensors and integers in `arguments`,
  // however they nest, fill its inputs in order. A keyword fills the input of
  // its name, and what nests in it those named "keyword.key" or "keyword.0".
  // Operands must have the inputs' dtypes, sizes and strides, and give the
  // body's symbols their values. The body is recorded again under the current
  // contexts unless it carries them already.
  Results CallLayer(Callee layer, Argument::List arguments,
                    Keywords keywords = {});
  Results CallFunction(GraphRef body, Argument::List arguments,
                       Keywords keywords = {});
  // Of a graph that Get knows. Recursion is refused.
  Results CallGraph(absl::string_view name, Argument::List arguments,
                    Keywords keywords = {});

  // Checks and appends a statement with its own origin, contexts and callee.
  // `declared` gives the strides of its new storage, and a host call's types. A
  // call's results here are those of CallResults (calls.h).
  Results Record(Statement statement, Keywords keywords = {},
                 absl::Span<const TensorType> declared = {});

  // Call, for chains: gives the first result, if there is one. After a failure
  // it does nothing, and status() and Finish report that failure.
  Tensor operator()(absl::string_view op, std::vector<Argument> arguments,
                    Keywords keywords = {});
  const absl::Status& status() const { return status_; }

  // Safe on the result of a failed operator(), for which it gives f32[].
  TensorType type(Tensor tensor) const;
  // As of now: writing a value that has a gradient gives its target one.
  bool StopsGradient(Tensor tensor) const;
  // The current graph.
  const Graph& graph() const { return graph_; }
  Graph& graph() { return graph_; }

  // A point in the current graph. Taking one costs nothing.
  struct Checkpoint {
    size_t symbols = 0;
    size_t tensors = 0;
    size_t inputs = 0;
    size_t statements = 0;
    size_t requirements = 0;
    int64_t called = 0;
  };
  Checkpoint Mark() const;
  // Drops all that was added since, inputs included, and clears status().
  void Rollback(const Checkpoint& mark);
  // Moves the statements since `mark` into the body of `callee`, and leaves one
  // layer, graph or function statement in their place; or fails and changes
  // nothing. Of the tensors that they made, only `results` and their roots can
  // be used afterwards, under the same ids. `parameters` names a layer's
  // weights. Marks taken since `mark` are void.
  absl::Status Outline(const Checkpoint& mark, Statement::Kind kind,
                       Callee callee, absl::Span<const Tensor> results,
                       const Keywords& parameters = {});

  // Starts an empty graph with no contexts, by default under a fresh name.
  void Reset(std::string name = "");
  // A registered graph, or a copy of the current one.
  absl::StatusOr<GraphRef> Get(absl::string_view name) const;
  // Makes a saved copy the current graph, and registers it.
  void Replace(Graph saved);
  // Graphs stay registered, each under its name, until they are forgotten.
  void Register(GraphRef graph);
  void Forget(absl::string_view name);

  // Ends the graph with its inputs as they were added.
  absl::StatusOr<Graph> Finish(std::vector<Tensor> outputs) &&;
  // Ends and registers the graph, then starts another as Reset does but under
  // the same contexts; or fails and changes nothing. Inputs come in order of
  // first use, and then those named in `parameters`, marked as such. One that
  // is neither read nor returned is dropped, unless it may give a symbol its
  // value. Tensors keep their ids.
  absl::StatusOr<GraphRef> Finalize(
      std::vector<Tensor> outputs,
      absl::Span<const std::string> parameters = {});

 private:
  Statement NewStatement(Statement::Kind kind, const OpDef* op,
                         std::vector<Argument> arguments) const;
  Results CallOp(Statement::Kind kind, absl::string_view op,
                 std::vector<Argument> arguments, Keywords keywords);
  Results CallBody(Statement::Kind kind, Callee callee,
                   Argument::List arguments, Keywords keywords);
  Results RecordCall(Statement statement, bool stop_gradient);
  void Install(Graph graph);
  void NoteGradientWrite(const Statement& statement, size_t index);
  bool ReadsGradient(const Statement& statement) const;
  Tensor AddTensor(TensorType type, Tensor root, bool stop_gradient);

  Graph graph_;
  OriginRef origin_;
  bool fast_math_ = false;
  ContextStack contexts_;
  absl::Status status_;
  // The roots that a write gave a gradient, and the same in order, each with
  // the index of that statement.
  std::set<Tensor> given_gradient_;
  std::vector<std::pair<Tensor, size_t>> gradient_writes_;
  int64_t called_ = 0;  // The statements that the graph's calls reach.
  std::map<std::string, GraphRef, std::less<>> registered_;
  int64_t resets_ = 0;
};

// Holds a context, from ContextRegistry::Make, for a scope.
class ContextGuard {
 public:
  ContextGuard(Builder& builder, Context context) : builder_(builder) {
    builder.PushContext(std::move(context));
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() { builder_.PopContext(); }

 private:
  Builder& builder_;
};

}  // namespace sirocco
