// Records one run of a host's function as a variant, running each piece as a
// value is read.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "runtime/program_cache.h"
#include "runtime/variant.h"
#include "symbolic/builder.h"

namespace sirocco {

class Tracer;

struct HostFunction {
  std::string name;
  bool fast_math = false;
  std::function<Builder::Results(Tracer&, const Argument::List& arguments)>
      body;
};

// The tensors that it takes and gives are handles, which outlast breaks. A
// method that fails records no statement.
class Tracer {
 public:
  using Results = Builder::Results;

  // `variant` has its form, to which `frame` is bound, and no pieces.
  Tracer(ProgramCache& programs, Frame& frame, Variant& variant)
      : programs_(programs), frame_(frame), variant_(variant) {}

  // Fills the variant, and leaves the frame before its last piece.
  absl::Status Trace(const HostFunction& function,
                     absl::Span<const Context> contexts);
  // Whether the body failed to repeat a piece that the frame has run.
  bool has_diverged() const { return has_diverged_; }

  void SetOrigin(const OriginRef& origin) { origin_ = origin; }
  // Also knows contiguous(x), which copies x unless it is row-major.
  Results Call(Statement::Kind kind, absl::string_view op,
               Argument::List arguments, Keywords keywords = {});
  Results HostCall(int64_t id, const std::string& name, Argument::List operands,
                   const std::vector<TensorType>& types);
  Results CallGraph(const GraphRef& graph, Argument::List arguments,
                    Keywords keywords);
  Results CallFunction(const HostFunction& function, Argument::List arguments);
  Tensor Use(const std::shared_ptr<const Weight>& weight);
  void Release(Tensor tensor);

  void EnterLayer(std::string name);
  void EnterContext(Context context);
  absl::Status Leave();
  // The innermost of that type, or null.
  const Context* FindContext(absl::string_view type) const;

  // The type lasts until the tracer is next used.
  absl::StatusOr<const TensorType*> TypeOf(Tensor tensor) const;
  bool StopsGradient(Tensor tensor) const;
  // These three add guards.
  absl::StatusOr<int64_t> ValueOf(const Expr& size);
  absl::StatusOr<bool> Holds(Requirement::Relation relation, const Expr& a,
                             const Expr& b);
  // Breaks the graph, and gives the elements in row-major order.
  absl::StatusOr<std::string> Read(Tensor tensor);

 private:
  // Memory that exists before the current piece runs.
  struct Storage {
    Source source;
    std::string name;
    TensorType type;
    bool stop_gradient = true;
    Tensor input;  // Of the current graph, once it is used there.
  };
  // A view of a storage.
  struct Stored {
    int storage;
    TensorType type;
    bool stop_gradient;
  };
  // It is a tensor of the current graph, or is stored, or both.
  struct Handle {
    Tensor local;
    bool is_live = true;
    std::shared_ptr<const Stored> stored;
  };
  struct Scope {
    std::optional<Statement::Kind> kind;  // None for a context.
    std::string name;
    OriginRef origin;
    const HostFunction* function = nullptr;
    Builder::Checkpoint mark;
    size_t first_local = 0;  // In `locals_`.
    std::set<int> weights;   // Their storages.
  };
  using Recorder = absl::FunctionRef<Results(Argument::List, Keywords)>;

  // Handles and statements, in tracer.cc.
  absl::Status CheckLive(Tensor tensor) const;
  Tensor AddHandle(Handle handle);
  Tensor Duplicate(Tensor tensor);
  Tensor WholeOf(int storage);
  absl::StatusOr<Tensor> Localize(Tensor tensor);
  absl::StatusOr<Tensor> Import(const Stored& stored);
  absl::Status Pin(Argument& leaf);
  Results Record(Argument::List arguments, Keywords keywords, Recorder record);
  Results RecordAtSizes(Argument::List arguments, Keywords keywords,
                        Recorder record);
  Results Contiguous(Tensor tensor);
  void Enter(Statement::Kind kind, std::string name);
  void Outline(const Scope& scope);
  absl::Status InLayer(const absl::Status& status) const;
  void AddGuard(SizeGuard guard);

  // Pieces, in tracer_pieces.cc.
  Results RunBody(const HostFunction& function,
                  const Argument::List& arguments);
  void StartPiece();
  std::vector<Tensor> StoreLiveTensors();
  absl::StatusOr<Graph> FinishGraph(std::vector<Tensor> outputs);
  absl::Status Compile(Graph graph);
  absl::Status Repeat(bool is_same);
  absl::StatusOr<std::string> Break(Tensor tensor);

  ProgramCache& programs_;
  Frame& frame_;
  Variant& variant_;
  absl::Status failure_;  // Of a break, after which nothing can go on.
  bool has_diverged_ = false;

  const HostFunction* function_ = nullptr;
  Builder builder_{""};
  Piece piece_;
  absl::flat_hash_set<SizeGuard> guarded_;
  OriginRef origin_;
  std::vector<Scope> scopes_;

  std::vector<Handle> handles_;
  std::vector<Tensor> locals_;  // Handles, as they entered the current graph.
  std::vector<Tensor> stored_;  // Handles that may be live and stored.
  std::vector<Storage> storages_;
  absl::flat_hash_map<int, int> input_storages_;  // By the input tensor's id.
  absl::flat_hash_map<const Weight*, int> weight_storages_;
  std::vector<int> kept_storages_;  // Those that the frame still holds.
  int kept_count_ = 0;
};

}  // namespace sirocco
