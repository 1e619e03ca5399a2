// Reads a graph from its message, trusting nothing in it.
#include <algorithm>
#include <utility>

#include "runtime/files/graph_codec.h"
#include "symbolic/builder.h"
#include "symbolic/calls.h"
#include "symbolic/expr_algebra.h"
#include "symbolic/op_contexts.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr size_t kMaxNameBytes = 4096;
constexpr size_t kMaxSymbols = 4096;
constexpr size_t kMaxSourceLines = 128;
constexpr size_t kMaxListItems = 1 << 16;
constexpr int kMaxListDepth = 4;
// Proofs take time that grows steeply with these. Real sizes have a few of
// each.
constexpr size_t kMaxTerms = 128;
constexpr size_t kMaxAtoms = 256;
// A few bytes can name a large size, or a tensor that has many.
constexpr size_t kFreeAtoms = 4096;
constexpr size_t kAtomsPerByte = 16;

template <typename T>
absl::StatusOr<T> Find(const std::vector<T>& table, uint32_t index,
                       absl::string_view what) {
  if (index < table.size()) return table[index];
  return Malformed(what, " ", index, " is used before it is defined");
}

template <typename T>
absl::StatusOr<Argument> AsArgument(absl::StatusOr<T> value) {
  if (!value.ok()) return value.status();
  return Argument(*std::move(value));
}

absl::Status Unknown(absl::string_view what, absl::string_view name) {
  return absl::UnimplementedError(absl::StrCat(
      "this version of Sirocco has no ", what, " '",
      name.substr(0, kMaxNameBytes), "'; a newer one may have saved the file"));
}

absl::StatusOr<DeviceId> DecodeDevice(const format::Device& message) {
  if (message.kind() == "cpu") return DeviceId();
  if (message.kind() != "cuda") return Unknown("device", message.kind());
  SIROCCO_RETURN_IF_ERROR(CheckCount(message.index(), 1023, "a GPU's index"));
  return DeviceId{DeviceId::kCuda, static_cast<int>(message.index())};
}

// Of expressions that IsTractable accepts.
size_t CountAtoms(const Expr& size) {
  size_t count = 0;
  for (const Term& term : size.terms()) {
    for (const AtomRef& factor : term.factors) {
      count += 1 + CountAtoms(factor->lhs) + CountAtoms(factor->rhs);
    }
  }
  return count;
}

// Whether the product of `factors` is within the limits.
absl::Status CheckSimple(absl::Span<const Expr> factors) {
  size_t terms = 1;
  size_t atoms = 0;
  const bool is_tractable = IsTractable(factors);
  for (size_t i = 0; is_tractable && i < factors.size(); ++i) {
    const Expr& factor = factors[i];
    terms *=
        std::max<size_t>(factor.terms().size() + (factor.offset() != 0), 1);
    atoms += CountAtoms(factor);
  }
  if (is_tractable && terms <= kMaxTerms && atoms <= kMaxAtoms) {
    return absl::OkStatus();
  }
  return Malformed("a size's expression is too large");
}

absl::Status CheckSimple(const Layout& layout) {
  SIROCCO_RETURN_IF_ERROR(CheckSimple(layout.shape));
  for (const Expr& stride : layout.strides) {
    SIROCCO_RETURN_IF_ERROR(CheckSimple({stride}));
  }
  return CheckSimple({layout.offset});
}

class GraphDecoder {
 public:
  explicit GraphDecoder(const format::Graph& message)
      : message_(message),
        builder_(message.name()),
        atoms_left_(kFreeAtoms + kAtomsPerByte * message.ByteSizeLong()) {}

  absl::StatusOr<Graph> Run() && {
    SIROCCO_RETURN_IF_ERROR(CheckName(message_.name()));
    SIROCCO_RETURN_IF_ERROR(AddSymbols());
    for (const format::Size& entry : message_.sizes()) {
      SIROCCO_ASSIGN_OR_RETURN(Expr size, DecodeSize(entry));
      SIROCCO_RETURN_IF_ERROR(CheckSimple({size}));
      if (!size.constant() && Magnitude(size) > kMaxMagnitude) {
        return Malformed("a size's coefficients are too large");
      }
      sizes_.push_back(std::move(size));
    }
    for (const format::Origin& entry : message_.origins()) {
      SIROCCO_RETURN_IF_ERROR(AddOrigin(entry));
    }
    for (const format::Input& entry : message_.inputs()) {
      SIROCCO_RETURN_IF_ERROR(AddInput(entry));
    }
    for (const format::Statement& entry : message_.statements()) {
      SIROCCO_RETURN_IF_ERROR(AddStatement(entry));
    }
    Graph& graph = builder_.graph();
    for (const uint32_t number : message_.outputs()) {
      SIROCCO_ASSIGN_OR_RETURN(graph.outputs.emplace_back(),
                               FindTensor(number));
    }
    MergeRequirements({}, graph);
    return std::move(graph);
  }

 private:
  absl::Status AddSymbols() {
    SIROCCO_RETURN_IF_ERROR(CheckCount(message_.symbols_size(), kMaxSymbols,
                                       "the number of symbols"));
    for (const format::Symbol& entry : message_.symbols()) {
      if (entry.min() > entry.max()) return Malformed("a range is empty");
      builder_.AddSymbol({entry.min(), entry.max(), entry.hint()});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Expr> DecodeSum(const format::Size::Sum& entry) {
    Expr sum = entry.offset();
    for (const format::Size::Term& term : entry.terms()) {
      Expr product = term.coefficient();
      for (const uint32_t index : term.factors()) {
        SIROCCO_ASSIGN_OR_RETURN(const Expr factor, Size(index));
        SIROCCO_RETURN_IF_ERROR(CheckSimple({product, factor}));
        product *= factor;
      }
      sum += product;
      SIROCCO_RETURN_IF_ERROR(CheckSimple({sum}));
    }
    return sum;
  }

  absl::StatusOr<Expr> DecodePair(Atom::Kind kind,
                                  const format::Size::Pair& pair) {
    SIROCCO_ASSIGN_OR_RETURN(const Expr a, Size(pair.a()));
    SIROCCO_ASSIGN_OR_RETURN(const Expr b, Size(pair.b()));
    SIROCCO_RETURN_IF_ERROR(CheckSimple({a, b}));
    if (kind < Atom::kMin && ProvablyAtMost(b, 0)) {
      return Malformed("a divisor must be positive");
    }
    // Proofs and kernels take it for granted that this has a value. A call
    // checks that by working it out.
    Expr size = Simplified(kind, a, b);
    builder_.graph().requirements.push_back(
        {Requirement::kEqual, size, size,
         "a size must not overflow or divide by zero",
         std::make_shared<Origin>()});
    return size;
  }

  absl::StatusOr<Expr> DecodeSize(const format::Size& entry) {
    switch (entry.kind_case()) {
      case format::Size::kConstant:
        return Expr(entry.constant());
      case format::Size::kSymbol:
        return Find(builder_.graph().symbols, entry.symbol(), "symbol");
      case format::Size::kSum:
        return DecodeSum(entry.sum());
      case format::Size::kFloorDiv:
        return DecodePair(Atom::kFloorDiv, entry.floor_div());
      case format::Size::kMod:
        return DecodePair(Atom::kMod, entry.mod());
      case format::Size::kLeast:
        return DecodePair(Atom::kMin, entry.least());
      case format::Size::kGreatest:
        return DecodePair(Atom::kMax, entry.greatest());
      default:
        return Malformed("a size is of no known kind");
    }
  }

  absl::Status Spend(absl::Span<const Expr> sizes) {
    for (const Expr& size : sizes) {
      const size_t atoms = CountAtoms(size);
      if (atoms > atoms_left_) {
        return Malformed("its sizes are too large for so short a program");
      }
      atoms_left_ -= atoms;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Expr> Size(uint32_t index) {
    SIROCCO_ASSIGN_OR_RETURN(Expr size, Find(sizes_, index, "size"));
    SIROCCO_RETURN_IF_ERROR(Spend({size}));
    return size;
  }

  absl::StatusOr<Tensor> FindTensor(uint32_t number) {
    SIROCCO_ASSIGN_OR_RETURN(const Tensor tensor,
                             Find(tensors_, number, "tensor"));
    const Layout& layout = builder_.graph().type(tensor).layout;
    SIROCCO_RETURN_IF_ERROR(Spend(layout.shape));
    SIROCCO_RETURN_IF_ERROR(Spend(layout.strides));
    return tensor;
  }

  absl::Status AddOrigin(const format::Origin& entry) {
    SIROCCO_RETURN_IF_ERROR(CheckName(entry.op()));
    SIROCCO_RETURN_IF_ERROR(CheckName(entry.layer()));
    SIROCCO_RETURN_IF_ERROR(CheckCount(entry.lines_size(), kMaxSourceLines,
                                       "the depth of a source stack"));
    Origin origin = {entry.op(), entry.layer()};
    for (const format::Origin::Line& line : entry.lines()) {
      SIROCCO_RETURN_IF_ERROR(CheckName(line.file()));
      origin.callers.emplace_back(line.file(), line.number());
    }
    if (!origin.callers.empty()) {
      std::tie(origin.file, origin.line) = origin.callers.front();
      origin.callers.erase(origin.callers.begin());
    }
    origins_.push_back(std::make_shared<Origin>(std::move(origin)));
    return absl::OkStatus();
  }

  absl::StatusOr<Layout> DecodeLayout(const format::Layout& entry) {
    SIROCCO_RETURN_IF_ERROR(CheckCount(entry.shape_size(), kMaxRank, "a rank"));
    if (entry.strides_size() != entry.shape_size()) {
      return Malformed("a layout must have one stride per axis");
    }
    Layout layout;
    for (int axis = 0; axis < entry.shape_size(); ++axis) {
      SIROCCO_ASSIGN_OR_RETURN(layout.shape.emplace_back(),
                               Size(entry.shape(axis)));
      SIROCCO_ASSIGN_OR_RETURN(layout.strides.emplace_back(),
                               Size(entry.strides(axis)));
    }
    SIROCCO_RETURN_IF_ERROR(CheckSimple(layout.shape));
    return layout;
  }

  absl::Status AddInput(const format::Input& entry) {
    SIROCCO_RETURN_IF_ERROR(CheckName(entry.name()));
    if (entry.has_integer()) {
      SIROCCO_ASSIGN_OR_RETURN(Expr value, Size(entry.integer()));
      builder_.AddIntegerInput(entry.name(), std::move(value));
      return absl::OkStatus();
    }
    if (!entry.has_tensor()) return Malformed("an input is of no known kind");
    const format::Input::Tensor& form = entry.tensor();
    TensorType type;
    SIROCCO_ASSIGN_OR_RETURN(type.dtype, DecodeDType(form.dtype()));
    SIROCCO_ASSIGN_OR_RETURN(type.device, DecodeDevice(form.device()));
    SIROCCO_ASSIGN_OR_RETURN(type.layout, DecodeLayout(form.layout()));
    const int group = std::max(static_cast<int>(form.overlap_group() - 1), -1);
    SIROCCO_ASSIGN_OR_RETURN(
        tensors_.emplace_back(),
        builder_.AddInput(entry.name(), std::move(type), group));
    return absl::OkStatus();
  }

  absl::StatusOr<Argument> DecodeValue(const format::Value& entry,
                                       int depth = 0) {
    if (entry.has_size()) return AsArgument(Size(entry.size()));
    if (entry.has_tensor()) {
      return AsArgument(FindTensor(entry.tensor()));
    }
    if (!entry.has_list()) return DecodeConstant(entry);
    SIROCCO_RETURN_IF_ERROR(
        CheckCount(depth + 1, kMaxListDepth, "the depth of a list"));
    SIROCCO_RETURN_IF_ERROR(CheckCount(entry.list().items_size(), kMaxListItems,
                                       "the length of a list"));
    Argument::List list;
    for (const format::Value& item : entry.list().items()) {
      SIROCCO_ASSIGN_OR_RETURN(list.emplace_back(),
                               DecodeValue(item, depth + 1));
    }
    return Argument(std::move(list));
  }

  absl::StatusOr<Keywords> DecodeArguments(const format::Statement& entry,
                                           const OpDef& op) {
    Keywords keywords;
    for (const format::NamedValue& argument : entry.arguments()) {
      if (std::ranges::count(op.parameters, absl::string_view(argument.name()),
                             &Parameter::name) == 0) {
        return Unknown(absl::StrCat(op.name, " with the parameter"),
                       argument.name());
      }
      SIROCCO_ASSIGN_OR_RETURN(Argument value, DecodeValue(argument.value()));
      keywords.emplace_back(argument.name(), std::move(value));
    }
    return keywords;
  }

  absl::Status AddStatement(const format::Statement& entry) {
    Statement statement{.op = FindOp(entry.op()),
                        .fast_math = entry.fast_math()};
    if (statement.op == nullptr) return Unknown("op", entry.op());
    if (statement.op->kind == OpKind::kHostCall ||
        statement.op->kind == OpKind::kCall) {
      return Malformed("a file may not hold the op ", entry.op());
    }
    SIROCCO_ASSIGN_OR_RETURN(statement.origin,
                             Find(origins_, entry.origin(), "origin"));
    SIROCCO_ASSIGN_OR_RETURN(Keywords keywords,
                             DecodeArguments(entry, *statement.op));
    std::vector<TensorType> declared;
    for (const format::Statement::Result& result : entry.results()) {
      SIROCCO_ASSIGN_OR_RETURN(declared.emplace_back().layout,
                               DecodeLayout(result.storage()));
    }
    SIROCCO_ASSIGN_OR_RETURN(
        const std::vector<Tensor> results,
        builder_.Record(std::move(statement), std::move(keywords), declared));
    // An op may have gained results since.
    if (declared.size() > results.size()) {
      return Malformed(entry.op(), " gives ", results.size(), " results, not ",
                       declared.size());
    }
    for (int i = 0; i < entry.results_size(); ++i) {
      SIROCCO_RETURN_IF_ERROR(
          Define(results[i], entry.results(i).has_storage(), declared[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Define(Tensor result, bool was_new, const TensorType& declared) {
    const Graph& graph = builder_.graph();
    SIROCCO_RETURN_IF_ERROR(CheckSimple(graph.type(result).layout));
    const bool is_new = graph.root(result) == result;
    if (is_new && !was_new) {
      return Malformed(graph.statements.back().op->name, " gives no view");
    }
    if (was_new && !is_new) {
      // A later version may see that a reshape needs no copy.
      const Statement copy{FindOp("cast"),
                           {result, graph.type(result).dtype},
                           {},
                           graph.statements.back().origin};
      SIROCCO_ASSIGN_OR_RETURN(const auto copied,
                               builder_.Record(copy, {}, {declared}));
      result = copied[0];
    }
    tensors_.push_back(result);
    return absl::OkStatus();
  }

  const format::Graph& message_;
  Builder builder_;
  size_t atoms_left_;
  std::vector<Expr> sizes_;
  std::vector<OriginRef> origins_;
  std::vector<Tensor> tensors_;
};

}  // namespace

absl::Status CheckCount(size_t count, size_t limit, absl::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return Malformed(what, " is ", count, "; a file's limit is ", limit);
}

absl::Status CheckName(absl::string_view name) {
  if (name.find('\0') != absl::string_view::npos) {
    return Malformed("a name or text holds a null character");
  }
  return CheckCount(name.size(), kMaxNameBytes, "the length of a name or text");
}

absl::StatusOr<DType> DecodeDType(const std::string& name) {
  if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
  return Unknown("dtype", name);
}

absl::StatusOr<Argument> DecodeConstant(const format::Value& message) {
  switch (message.kind_case()) {
    case format::Value::KIND_NOT_SET:
      return Argument();
    case format::Value::kInteger:
      return Argument(message.integer());
    case format::Value::kFlag:
      return Argument(message.flag());
    case format::Value::kReal:
      return Argument(message.real());
    case format::Value::kDtype:
      return AsArgument(DecodeDType(message.dtype()));
    case format::Value::kDevice:
      return AsArgument(DecodeDevice(message.device()));
    case format::Value::kText:
      SIROCCO_RETURN_IF_ERROR(CheckName(message.text()));
      return Argument(message.text());
    default:
      if (message.has_list() && message.list().items().empty()) {
        return Argument(Argument::List());
      }
      return Malformed("a constant is a tensor or a size, or has items");
  }
}

absl::StatusOr<Graph> DecodeGraph(const format::Graph& message) {
  return GraphDecoder(message).Run();
}

}  // namespace sirocco
