// Binds a call's arguments to a graph's inputs.
#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {
namespace {

// Where in a call a symbol's value stands.
struct Source {
  enum Field : uint8_t { kInteger, kSize, kStride, kMissing };
  Field field = kMissing;
  int input = 0;
  int axis = 0;
  SymbolRange range;
};

// A size, stride or integer. Most are a constant or a multiple of one symbol,
// and these are checked without walking the expression.
class Formula {
 public:
  explicit Formula(const Expr& expr) : factor_(expr.offset()) {
    const absl::Span<const Term> terms = expr.terms();
    if (terms.empty()) return;
    if (terms.size() == 1 && expr.offset() == 0 &&
        terms[0].factors.size() == 1 &&
        terms[0].factors[0]->kind == Atom::kSymbol) {
      symbol_ = terms[0].factors[0]->id;
      factor_ = terms[0].coefficient;
    } else {
      other_ = std::make_unique<Expr>(expr);
    }
  }

  bool Gives(int64_t value, absl::Span<const int64_t> symbols) const {
    if (other_ != nullptr) return other_->Evaluate(symbols) == value;
    if (symbol_ == kNoSymbol) return value == factor_;
    int64_t product = 0;
    return symbol_ < symbols.size() &&
           !__builtin_mul_overflow(factor_, symbols[symbol_], &product) &&
           product == value;
  }

 private:
  static constexpr size_t kNoSymbol = SIZE_MAX;

  int64_t factor_;
  size_t symbol_ = kNoSymbol;
  std::unique_ptr<const Expr> other_;
};

// What a call that fits reads of an input. A model's call starts with cold
// caches, so these and the formulas lie end to end.
struct Form {
  bool is_tensor = false;
  DType dtype = DType::kF32;
  DeviceId device;
  size_t rank = 0;
  size_t first_formula = 0;  // Each axis's size and stride, or the integer.
};

// What an error says of an input.
struct Expected {
  std::string name;
  std::variant<TensorType, Expr> form;
  OriginRef first_use;
};

bool HasElements(const TensorRef& tensor) {
  return std::ranges::find(tensor.shape, 0) == tensor.shape.end();
}

bool HasForm(const CallArgument& argument, const Form& form) {
  if (!form.is_tensor || !argument.is_tensor) {
    return form.is_tensor == argument.is_tensor;
  }
  const TensorRef& tensor = argument.tensor;
  return tensor.dtype == form.dtype && tensor.device == form.device &&
         tensor.shape.size() == form.rank && tensor.strides.size() == form.rank;
}

bool HasSizes(const CallArgument& argument, const Formula* next,
              absl::Span<const int64_t> symbols) {
  if (!argument.is_tensor) return next->Gives(argument.integer, symbols);
  const TensorRef& tensor = argument.tensor;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis, next += 2) {
    if (!next[0].Gives(tensor.shape[axis], symbols)) return false;
    if (tensor.shape[axis] > 1 &&
        !next[1].Gives(tensor.strides[axis], symbols) && HasElements(tensor)) {
      return false;
    }
  }
  return true;
}

std::string Describe(const CallArgument& argument) {
  if (!argument.is_tensor) return absl::StrCat(argument.integer);
  const TensorRef& tensor = argument.tensor;
  Layout layout{{tensor.shape.begin(), tensor.shape.end()},
                {tensor.strides.begin(), tensor.strides.end()}};
  layout.strides.resize(layout.shape.size());
  return TensorType{tensor.dtype, tensor.device, layout}.ToString();
}

absl::Status Misfit(const CallArgument& argument, const Expected& expected,
                    absl::string_view detail = "") {
  const std::string form = std::visit(
      [](const auto& value) { return value.ToString(); }, expected.form);
  return absl::InvalidArgumentError(expected.first_use->Locate(
      absl::StrCat("input '", expected.name, "' is ", Describe(argument),
                   "; expected ", form, detail)));
}

std::string ListValues(absl::Span<const int64_t> symbols) {
  std::string text;
  for (size_t id = 0; id < symbols.size(); ++id) {
    absl::StrAppend(&text, id == 0 ? " with s" : ", s", id, " = ", symbols[id]);
  }
  return text;
}

int64_t ValueAt(const Source& source, const CallArgument& argument) {
  if (source.field == Source::kInteger) return argument.integer;
  const TensorRef& tensor = argument.tensor;
  if (source.field == Source::kSize) return tensor.shape[source.axis];
  const int64_t stride = tensor.strides[source.axis];
  if (tensor.shape[source.axis] > 1 && HasElements(tensor)) return stride;
  // Nothing depends on this stride, and hosts leave anything there.
  return std::max(source.range.min, std::min(stride, source.range.max));
}

}  // namespace

struct Signature::Checks {
  // Gives what `misfit` does for the first input that does not fit, and
  // otherwise `success`. `misfit` takes its position and a maker of the detail.
  template <typename Result, typename OnMisfit>
  Result Run(absl::Span<const CallArgument> arguments,
             absl::Span<int64_t> symbols, Result success,
             OnMisfit misfit) const;

  std::vector<Expected> inputs;
  std::vector<Form> forms;  // By input.
  std::vector<Formula> formulas;
  std::vector<Source> sources;  // By symbol.
};

absl::StatusOr<Signature> Signature::Of(const Graph& graph) {
  std::vector<OriginRef> first_uses(graph.tensors.size());
  for (const Statement& statement : graph.statements) {
    statement.ForEachOperand([&](Tensor tensor) {
      if (!first_uses[tensor.id]) first_uses[tensor.id] = statement.origin;
    });
  }
  auto checks = std::make_shared<Checks>();
  checks->sources.resize(graph.symbols.size());
  const auto offer = [&](const Expr& expr, Source::Field field, int axis) {
    const Atom* atom = expr.AsAtom();
    if (atom == nullptr || atom->kind != Atom::kSymbol) return;
    Source& source = checks->sources[atom->id];
    const int input = static_cast<int>(checks->inputs.size());
    if (field < source.field) source = {field, input, axis, atom->range};
  };
  std::vector<Formula>& formulas = checks->formulas;
  const OriginRef nowhere = std::make_shared<Origin>();
  for (const Input& input : graph.inputs) {
    if (const auto* integer = std::get_if<Expr>(&input.value)) {
      offer(*integer, Source::kInteger, 0);
      checks->inputs.push_back({input.name, *integer, nowhere});
      checks->forms.push_back({.first_formula = formulas.size()});
      formulas.emplace_back(*integer);
      continue;
    }
    const Tensor tensor = std::get<Tensor>(input.value);
    const TensorType& type = graph.type(tensor);
    checks->forms.push_back(
        {true, type.dtype, type.device, type.shape().size(), formulas.size()});
    for (int axis = 0; axis < type.rank(); ++axis) {
      formulas.emplace_back(type.shape()[axis]);
      formulas.emplace_back(type.layout.strides[axis]);
      offer(type.shape()[axis], Source::kSize, axis);
      offer(type.layout.strides[axis], Source::kStride, axis);
    }
    const OriginRef& use = first_uses[tensor.id];
    checks->inputs.push_back({input.name, type, use ? use : nowhere});
  }
  for (size_t id = 0; id < checks->sources.size(); ++id) {
    if (checks->sources[id].field != Source::kMissing) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "no input gives the value of s", id,
        "; it must stand alone as a size, a stride or an integer input"));
  }
  Signature signature;
  signature.checks_ = std::move(checks);
  return signature;
}

int Signature::symbol_count() const {
  return static_cast<int>(checks_->sources.size());
}

template <typename Result, typename OnMisfit>
Result Signature::Checks::Run(absl::Span<const CallArgument> arguments,
                              absl::Span<int64_t> symbols, Result success,
                              OnMisfit misfit) const {
  for (size_t i = 0; i < forms.size(); ++i) {
    if (!HasForm(arguments[i], forms[i])) return misfit(i, [] { return ""; });
    const TensorRef& tensor = arguments[i].tensor;
    const auto address = reinterpret_cast<uintptr_t>(tensor.data);
    // x86 reads elements at any address, and weights that are mapped from a
    // file often lie at odd ones.
    if (arguments[i].is_tensor && tensor.device.kind != DeviceId::kCpu &&
        (address & (ByteSize(tensor.dtype) - 1)) != 0) {
      return misfit(i, [] { return " aligned to its element size"; });
    }
  }
  for (size_t id = 0; id < symbols.size(); ++id) {
    const Source& source = sources[id];
    symbols[id] = ValueAt(source, arguments[source.input]);
    if (symbols[id] < source.range.min || symbols[id] > source.range.max) {
      return misfit(source.input, [&] {
        return absl::StrCat(" with s", id, " in ", source.range.ToString());
      });
    }
  }
  for (size_t i = 0; i < forms.size(); ++i) {
    if (!HasSizes(arguments[i], formulas.data() + forms[i].first_formula,
                  symbols)) {
      return misfit(i, [&] { return ListValues(symbols); });
    }
  }
  return success;
}

absl::Status Signature::Bind(absl::Span<const CallArgument> arguments,
                             absl::Span<int64_t> symbols) const {
  const std::vector<Expected>& inputs = checks_->inputs;
  if (arguments.size() != inputs.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "got ", arguments.size(), " arguments; expected ", inputs.size()));
  }
  return checks_->Run(arguments, symbols, absl::OkStatus(),
                      [&](size_t i, const auto& detail) {
                        return Misfit(arguments[i], inputs[i], detail());
                      });
}

bool Signature::Matches(absl::Span<const CallArgument> arguments,
                        absl::Span<int64_t> symbols) const {
  return arguments.size() == checks_->inputs.size() &&
         checks_->Run(arguments, symbols, true,
                      [](size_t, const auto&) { return false; });
}

absl::StatusOr<std::vector<CallArgument>> WithParameters(
    const Graph& graph, absl::Span<const CallArgument> inputs,
    const ParameterHolder& holder) {
  const auto count =
      std::ranges::count(graph.inputs, false, &Input::is_parameter);
  if (std::ssize(inputs) != count) {
    return absl::InvalidArgumentError(
        absl::StrCat("got ", inputs.size(), " arguments; expected ", count));
  }
  std::vector<CallArgument> arguments;
  const CallArgument* next = inputs.data();
  for (const Input& input : graph.inputs) {
    if (!input.is_parameter) {
      arguments.push_back(*next++);
    } else if (const auto held = holder.find(input.name);
               held != holder.end()) {
      arguments.push_back({.tensor = held->second});
    } else {
      return absl::InvalidArgumentError(
          absl::StrCat("the holder has no parameter '", input.name, "'"));
    }
  }
  return arguments;
}

absl::Status CheckRequirements(absl::Span<const Requirement> requirements,
                               absl::Span<const int64_t> symbols) {
  for (const Requirement& requirement : requirements) {
    const std::optional<int64_t> lhs = requirement.lhs.Evaluate(symbols);
    const std::optional<int64_t> rhs = requirement.rhs.Evaluate(symbols);
    if (!lhs || !rhs)
      return requirement.Failure(requirement.lhs, requirement.rhs);
    if (requirement.relation == Requirement::kEqual ? *lhs != *rhs
                                                    : *lhs > *rhs) {
      return requirement.Failure(*lhs, *rhs);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> EvaluateAll(
    absl::Span<const Expr> exprs, absl::Span<const int64_t> symbols) {
  std::vector<int64_t> values;
  values.reserve(exprs.size());
  for (const Expr& expr : exprs) {
    const std::optional<int64_t> value = expr.Evaluate(symbols);
    if (!value) {
      return absl::InvalidArgumentError(
          absl::StrCat("the size ", expr.ToString(),
                       " overflows or divides by zero", ListValues(symbols)));
    }
    values.push_back(*value);
  }
  return values;
}

}  // namespace sirocco
