// The builder's work on whole graphs: calling, outlining, naming and
// finalizing.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "symbolic/builder.h"
#include "symbolic/calls.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

absl::Span<const Context> AsSpan(const ContextStack& contexts) {
  return contexts ? absl::MakeConstSpan(*contexts)
                  : absl::Span<const Context>();
}

bool Carries(const Graph& body, absl::Span<const Context> contexts) {
  const auto same = [](const Context& a, const Context& b) {
    return &a == &b || (a.type->name == b.type->name &&
                        ToString(a.value) == ToString(b.value));
  };
  return contexts.empty() ||
         std::ranges::all_of(body.statements, [&](const Statement& statement) {
           return std::ranges::equal(
               AsSpan(statement.contexts).subspan(0, contexts.size()), contexts,
               same);
         });
}

// Records bodies again, each once, with `outer` before every statement's own
// contexts. That may change their dtypes.
class ContextAdder {
 public:
  explicit ContextAdder(absl::Span<const Context> outer) : outer_(outer) {}

  absl::StatusOr<GraphRef> Apply(const Graph& body) {
    if (const auto done = done_.find(&body); done != done_.end())
      return done->second;
    Builder builder(body.name);
    Replayer replayer(body, builder);
    for (const Statement& original : body.statements) {
      Statement statement = replayer.Translate(original);
      auto stack =
          std::make_shared<std::vector<Context>>(outer_.begin(), outer_.end());
      std::ranges::copy(AsSpan(original.contexts), std::back_inserter(*stack));
      statement.contexts = std::move(stack);
      if (original.callee != nullptr) {
        auto callee = std::make_shared<Callee>(*original.callee);
        SIROCCO_ASSIGN_OR_RETURN(callee->body, Apply(*callee->body));
        statement.callee = std::move(callee);
      }
      SIROCCO_RETURN_IF_ERROR(replayer.Record(std::move(statement)));
    }
    MergeRequirements(body.requirements, builder.graph());
    builder.graph().outputs = replayer.Lookup(body.outputs);
    return done_[&body] =
               std::make_shared<const Graph>(std::move(builder.graph()));
  }

 private:
  absl::Span<const Context> outer_;
  absl::flat_hash_map<const Graph*, GraphRef> done_;
};

absl::StatusOr<GraphRef> UnderContexts(GraphRef body,
                                       absl::Span<const Context> contexts) {
  size_t missing = 0;
  while (!Carries(*body, contexts.subspan(missing))) ++missing;
  if (missing == 0) return body;
  return ContextAdder(contexts.first(missing)).Apply(*body);
}

// Sets the callee's depth and size, and holds them to the limits.
absl::Status Measure(const InferContext& call, int64_t called, Callee& callee) {
  callee.depth = 1;
  callee.size = std::ssize(callee.body->statements) +
                std::ssize(callee.body->requirements);
  for (const Statement& statement : callee.body->statements) {
    if (statement.callee == nullptr) continue;
    callee.depth = std::max(callee.depth, statement.callee->depth + 1);
    callee.size += statement.callee->size;
  }
  if (callee.depth > kMaxCallDepth) {
    return call.Error("calls may nest at most ", kMaxCallDepth, " deep");
  }
  if (called + callee.size > kMaxCalledStatements) {
    return call.Error("a graph's calls may reach at most ",
                      kMaxCalledStatements, " statements");
  }
  return absl::OkStatus();
}

bool CallsGraph(const Graph& body, absl::string_view name) {
  return std::ranges::any_of(body.statements, [&](const Statement& statement) {
    const Callee* callee = statement.callee.get();
    return callee != nullptr &&
           ((statement.kind == Statement::kGraph && callee->name == name) ||
            CallsGraph(*callee->body, name));
  });
}

bool HasSymbols(const Layout& layout) {
  const auto is_symbolic = [](const Expr& expr) { return !expr.constant(); };
  return std::ranges::any_of(layout.shape, is_symbolic) ||
         std::ranges::any_of(layout.strides, is_symbolic);
}

// Copies statements into a graph of their own. Its inputs are the caller's
// symbols and the roots that the statements use, so aliasing stays as it was.
class Outliner {
 public:
  Outliner(const Builder& caller, std::string name)
      : caller_(caller), source_(caller.graph()), body_(std::move(name)) {
    body_.SetContexts(caller.contexts());
    body_.graph().symbols = source_.symbols;
    for (const Expr& symbol : source_.symbols) {
      body_.AddIntegerInput(symbol.ToString(), symbol);
      arguments_.emplace_back(symbol);
    }
  }

  void AddParameter(const std::string& name, Tensor tensor) {
    const Tensor root = source_.root(tensor);
    if (copies_.contains(root.id)) return;
    AddInput(name, root).is_parameter = true;
    keywords_.emplace_back(name, root);
  }

  void AddStatement(Statement statement) {
    for (Argument& argument : statement.arguments) {
      argument.ForEachLeaf([&](Argument& leaf) {
        if (const auto* tensor = leaf.As<Tensor>()) leaf = Use(*tensor);
      });
    }
    std::vector<TensorInfo>& tensors = body_.graph().tensors;
    const size_t first = tensors.size();
    for (Tensor& result : statement.results) {
      made_.insert(result.id);
      result = AddTensor(result);
    }
    for (size_t id = first; id < tensors.size(); ++id) {
      tensors[id].root = copies_[tensors[id].root.id];
    }
    body_.graph().statements.push_back(std::move(statement));
  }

  // Makes `tensor` and its root results of `call`, if the statements made them.
  void AddResult(Tensor tensor, Statement& call) {
    for (const Tensor result : {tensor, source_.root(tensor)}) {
      if (made_.erase(result.id) == 0) continue;
      body_.graph().outputs.push_back(copies_[result.id]);
      call.results.push_back(result);
    }
  }

  absl::StatusOr<GraphRef> Finish(absl::Span<const Requirement> requirements,
                                  Statement& call) && {
    SIROCCO_RETURN_IF_ERROR(body_.status());
    MergeRequirements({requirements.begin(), requirements.end()},
                      body_.graph());
    call.arguments = {std::move(arguments_), std::move(keywords_)};
    return std::make_shared<const Graph>(std::move(body_.graph()));
  }

 private:
  // The copy's root is still the caller's.
  Tensor AddTensor(Tensor original) {
    std::vector<TensorInfo>& tensors = body_.graph().tensors;
    tensors.push_back(source_.tensors[original.id]);
    return copies_[original.id] = {static_cast<int>(tensors.size()) - 1};
  }

  Input& AddInput(std::string name, Tensor root) {
    const Tensor copy = AddTensor(root);
    TensorInfo& info = body_.graph().tensors.back();
    info.root = copy;
    info.stop_gradient = caller_.StopsGradient(root);
    return body_.graph().inputs.emplace_back(Input{std::move(name), copy});
  }

  Tensor Use(Tensor tensor) {
    if (const auto copy = copies_.find(tensor.id); copy != copies_.end()) {
      return copy->second;
    }
    const Tensor root = source_.root(tensor);
    if (root == tensor) {
      arguments_.emplace_back(root);
      return std::get<Tensor>(AddInput("", root).value);
    }
    const Layout& layout = source_.type(tensor).layout;
    const Tensor view =
        body_("as_strided", {Use(root), Argument::ListOf(layout.shape),
                             Argument::ListOf(layout.strides), layout.offset});
    return copies_[tensor.id] = view;
  }

  const Builder& caller_;
  const Graph& source_;
  Builder body_;
  absl::flat_hash_map<int, Tensor> copies_;  // By the caller's tensor.
  absl::flat_hash_set<int> made_;
  Argument::List arguments_;
  Keywords keywords_;
};

}  // namespace

Builder::Results Builder::CallLayer(Callee layer, Argument::List arguments,
                                    Keywords keywords) {
  return CallBody(Statement::kLayer, std::move(layer), std::move(arguments),
                  std::move(keywords));
}

Builder::Results Builder::CallFunction(GraphRef body, Argument::List arguments,
                                       Keywords keywords) {
  std::string name = body ? body->name : "";
  return CallBody(Statement::kFunction, {std::move(name), std::move(body)},
                  std::move(arguments), std::move(keywords));
}

Builder::Results Builder::CallGraph(absl::string_view name,
                                    Argument::List arguments,
                                    Keywords keywords) {
  SIROCCO_ASSIGN_OR_RETURN(GraphRef body, Get(name));
  if (name == graph_.name || CallsGraph(*body, graph_.name)) {
    return absl::InvalidArgumentError(origin_->Locate(absl::StrCat(
        "call '", name, "': graph '", graph_.name, "' may not call itself")));
  }
  return CallBody(Statement::kGraph, {std::string(name), std::move(body)},
                  std::move(arguments), std::move(keywords));
}

Builder::Results Builder::CallBody(Statement::Kind kind, Callee callee,
                                   Argument::List arguments,
                                   Keywords keywords) {
  Statement statement = NewStatement(
      kind, FindOp("call"), {std::move(arguments), std::move(keywords)});
  statement.callee = std::make_shared<Callee>(std::move(callee));
  SIROCCO_ASSIGN_OR_RETURN(auto results, Record(std::move(statement)));
  results.resize(graph_.statements.back().callee->body->outputs.size());
  return results;
}

Builder::Results Builder::RecordCall(Statement statement, bool stop_gradient) {
  InferContext call(graph_, statement);
  const auto callee = std::make_shared<Callee>(*statement.callee);
  if (callee->body == nullptr) return call.Error("has no body");
  SIROCCO_RETURN_IF_ERROR(Measure(call, called_, *callee));
  SIROCCO_ASSIGN_OR_RETURN(
      callee->body, UnderContexts(callee->body, AsSpan(statement.contexts)));
  statement.callee = callee;
  const Graph& body = *callee->body;
  statement.results = CallResults(body);
  int next = static_cast<int>(graph_.tensors.size());
  for (Tensor& result : statement.results) result = {next++};
  SIROCCO_ASSIGN_OR_RETURN(auto infos, InferCallResults(call));
  const std::vector<Requirement> requirements = call.requirements();
  // The body knows which results have gradients only if it knew which inputs
  // do.
  SIROCCO_ASSIGN_OR_RETURN(const Binding binding, BindCall(call));
  bool brings_gradient = false;
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    const auto* input = std::get_if<Tensor>(&body.inputs[i].value);
    brings_gradient |= input && body.tensors[input->id].stop_gradient &&
                       !StopsGradient(*binding.inputs[i].As<Tensor>());
  }
  const bool reads_gradient = ReadsGradient(statement);
  for (TensorInfo& info : infos) {
    const bool has_gradient = (reads_gradient && !info.stop_gradient) ||
                              (brings_gradient && !stop_gradient);
    AddTensor(std::move(info.type), info.root, !has_gradient);
  }
  std::ranges::copy(requirements, std::back_inserter(graph_.requirements));
  called_ += callee->size;
  return graph_.statements.emplace_back(std::move(statement)).results;
}

absl::Status Builder::Outline(const Checkpoint& mark, Statement::Kind kind,
                              Callee callee, absl::Span<const Tensor> results,
                              const Keywords& parameters) {
  Statement statement = NewStatement(kind, FindOp("call"),
                                     {Argument::ListOf(results), parameters});
  statement.fast_math = false;
  const auto shared = std::make_shared<Callee>(std::move(callee));
  statement.callee = shared;
  InferContext call(graph_, statement);
  SIROCCO_RETURN_IF_ERROR(call.CheckOperands());
  if (kind < Statement::kLayer || mark.statements > graph_.statements.size() ||
      mark.requirements > graph_.requirements.size()) {
    return call.Error("expected a kind of call, and a mark of this graph");
  }
  Outliner outliner(*this, shared->name);
  for (const auto& [name, value] : parameters) {
    if (!value.As<Tensor>()) return call.Error("'", name, "' is not a tensor");
    outliner.AddParameter(name, *value.As<Tensor>());
  }
  for (size_t i = mark.statements; i < graph_.statements.size(); ++i) {
    outliner.AddStatement(graph_.statements[i]);
  }
  for (const Tensor result : results) outliner.AddResult(result, statement);
  SIROCCO_ASSIGN_OR_RETURN(
      shared->body,
      std::move(outliner).Finish(
          absl::MakeSpan(graph_.requirements).subspan(mark.requirements),
          statement));
  SIROCCO_RETURN_IF_ERROR(Measure(call, mark.called, *shared));
  SIROCCO_RETURN_IF_ERROR(BindCall(call).status());
  graph_.requirements.resize(mark.requirements);
  std::ranges::copy(call.requirements(),
                    std::back_inserter(graph_.requirements));
  for (auto write = gradient_writes_.rbegin();
       write != gradient_writes_.rend() && write->second > mark.statements;
       ++write) {
    write->second = mark.statements;
  }
  called_ = mark.called + shared->size;
  graph_.statements.resize(mark.statements);
  graph_.statements.push_back(std::move(statement));
  return absl::OkStatus();
}

void Builder::Reset(std::string name) {
  while (name.empty()) {
    name = absl::StrCat("graph_", ++resets_);
    if (name == graph_.name || registered_.contains(name)) name.clear();
  }
  Install({.name = std::move(name)});
  contexts_ = nullptr;
}

absl::StatusOr<GraphRef> Builder::Get(absl::string_view name) const {
  if (name == graph_.name) return std::make_shared<const Graph>(graph_);
  const auto found = registered_.find(name);
  if (found != registered_.end()) return found->second;
  return absl::NotFoundError(
      absl::StrCat("there is no graph named '", name, "'"));
}

void Builder::Replace(Graph saved) {
  Register(std::make_shared<const Graph>(saved));
  Install(std::move(saved));
}

void Builder::Register(GraphRef graph) {
  const std::string& name = graph->name;
  registered_[name] = std::move(graph);
}

void Builder::Forget(absl::string_view name) {
  registered_.erase(std::string(name));
}

absl::StatusOr<GraphRef> Builder::Finalize(
    std::vector<Tensor> outputs, absl::Span<const std::string> parameters) {
  SIROCCO_RETURN_IF_ERROR(status_);
  graph_.outputs = std::move(outputs);
  if (absl::Status status = Verify(graph_); !status.ok()) {
    graph_.outputs.clear();
    return status;
  }
  constexpr size_t kUnused = SIZE_MAX;
  std::vector<size_t> first_use(graph_.tensors.size(), kUnused);
  size_t uses = 0;
  const auto use = [&](Tensor tensor) {
    first_use[tensor.id] = std::min(first_use[tensor.id], uses++);
  };
  for (const Statement& statement : graph_.statements)
    statement.ForEachOperand(use);
  std::ranges::for_each(graph_.outputs, use);
  const absl::flat_hash_set<absl::string_view> weights(parameters.begin(),
                                                       parameters.end());
  for (Input& input : graph_.inputs) {
    input.is_parameter |= weights.contains(input.name);
  }
  std::erase_if(graph_.inputs, [&](const Input& input) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    return tensor && first_use[tensor->id] == kUnused &&
           !HasSymbols(graph_.type(*tensor).layout);
  });
  std::ranges::stable_sort(graph_.inputs, {}, [&](const Input& input) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    return std::pair(input.is_parameter,
                     tensor ? first_use[tensor->id] : kUnused);
  });
  auto finished = std::make_shared<const Graph>(std::move(graph_));
  Register(finished);
  ContextStack contexts = contexts_;
  Reset();
  contexts_ = std::move(contexts);
  return finished;
}

}  // namespace sirocco
