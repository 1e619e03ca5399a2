#include "compiler/kernel_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "compiler/kernel_builder.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

class KernelParser {
 public:
  KernelParser(Lexer& lexer, VariableLookup outer,
               absl::Span<const Expr> bound_to)
      : lexer_(lexer), outer_(outer), bound_to_(bound_to) {}

  Kernel Parse() && {
    // The heading uses symbols that are declared after it.
    Lexer heading = lexer_;
    while (lexer_.Peek().kind != Token::kEnd && !lexer_.Accept("{")) {
      lexer_.Take();
    }
    while (Declares('s', "in")) ParseSymbol();
    while (Declares('b', ":")) ParseBuffer();
    ParseHeading(heading);
    if (!heading.ok()) lexer_ = heading;
    while (Declares('v', ":")) ParseNode();
    while (lexer_.ok() && !lexer_.Accept("}")) ParseStore();
    return std::move(kernel_);
  }

 private:
  bool Declares(char prefix, absl::string_view second) const {
    return NumberAfter(prefix, lexer_.Peek().text) &&
           lexer_.PeekSecond().text == second;
  }

  void ExpectNext(char prefix, size_t count) {
    lexer_.Expect(absl::StrCat(absl::string_view(&prefix, 1), count));
    lexer_.Take();
  }

  std::optional<Expr> Variable(absl::string_view word) const {
    const std::optional<int> axis = NumberAfter('i', word);
    if (axis && *axis < kernel_.rank()) return kernel_.Axis(*axis);
    if (kernel_.buffers.empty()) return outer_(word);
    const std::optional<int> id = NumberAfter('s', word);
    if (id && *id < std::ssize(kernel_.symbols)) return kernel_.symbols[*id];
    return std::nullopt;
  }
  auto Variables() const {
    return [this](absl::string_view word) { return Variable(word); };
  }

  void ParseSymbol() {
    const size_t id = kernel_.symbols.size();
    ExpectNext('s', id);
    SymbolRange range = ParseSymbolRange(lexer_);
    if (id < bound_to_.size()) {
      range.hint = std::clamp(bound_to_[id].Hint(), range.min, range.max);
    }
    kernel_.symbols.push_back(Expr::Symbol(static_cast<int>(id), range));
  }

  void ParseBuffer() {
    ExpectNext('b', kernel_.buffers.size());
    Kernel::Buffer& buffer = kernel_.buffers.emplace_back();
    buffer.is_input = lexer_.Accept("input");
    buffer.dtype = ParseDType(lexer_);
    lexer_.Expect("[");
    buffer.size = ParseExpr(lexer_, Variables());
    lexer_.Expect("]");
  }

  void ParseHeading(Lexer& lexer) {
    constexpr std::array<absl::string_view, 5> kKinds = {
        "pointwise", "scan", "scatter", "matmul", "attention"};
    const Token start = lexer.Peek();
    const auto* kind = std::ranges::find(kKinds, start.text);
    if (kind != kKinds.end()) {
      kernel_.kind = static_cast<Kernel::Kind>(kind - kKinds.begin());
    } else if (!lexer.Sees("reduction")) {
      lexer.FailExpecting("a step, such as a pointwise kernel");
    }
    lexer.Take();
    lexer.Expect("outer");
    Shape extents = ParseExprs(lexer, Variables());
    const size_t outer_rank = extents.size();
    lexer.Expect("inner");
    std::ranges::move(ParseExprs(lexer, Variables()),
                      std::back_inserter(extents));
    if (extents.size() >= Expr::kMaxAxes || !IsTractable(extents)) {
      return lexer.Fail(start, "the domain is too large");
    }
    kernel_.extents = std::move(extents);
    kernel_.outer_rank = static_cast<int>(outer_rank);
    if (kernel_.KindName() != start.text) {
      lexer.Fail(start, "a reduction has inner axes, and pointwise has none");
    }
    kernel_.tf32 = lexer.Accept("tf32");
    kernel_.reduced_precision = lexer.Accept("reduced_precision");
    kernel_.causal = lexer.Accept("causal");
    if (lexer.Accept("convolution")) ParseConvolution(lexer);
    if (kernel_.kind == Kernel::kAttention) {
      lexer.Expect("scale");
      kernel_.scale = lexer.Real();
    }
    lexer.Expect("{");
  }

  void ParseConvolution(Lexer& lexer) {
    Convolution& convolution = kernel_.convolution.emplace();
    const auto& names = Convolution::kNames;
    const auto* name = std::ranges::find(names, lexer.Peek().text);
    if (name == names.end()) {
      return lexer.FailExpecting("image, filter or response");
    }
    convolution.result = static_cast<Convolution::Array>(name - names.begin());
    lexer.Take();
    for (Shape& shape : convolution.shapes) {
      shape = ParseExprs(lexer, Variables());
    }
    lexer.Expect("stride");
    convolution.stride = ParseExprs(lexer, Variables());
    lexer.Expect("padding");
    convolution.padding = ParseExprs(lexer, Variables());
    lexer.Expect("dilation");
    convolution.dilation = ParseExprs(lexer, Variables());
  }

  NodeId ParseReference() {
    const auto found = ids_.find(lexer_.Peek().text);
    if (found == ids_.end()) lexer_.FailExpecting("a value defined above");
    lexer_.Take();
    return lexer_.ok() ? found->second : kNoNode;
  }

  // "b0[i0]" or "b0[i0, v3]", as the start of a store.
  Store ParseElement(bool Kernel::Buffer::* is_touched) {
    const Token start = lexer_.Peek();
    Store element{.buffer = ParseNumbered(lexer_, 'b', "a store or '}'")};
    if (element.buffer < std::ssize(kernel_.buffers)) {
      kernel_.buffers[element.buffer].*is_touched = true;
    } else if (!kernel_.buffers.empty()) {
      lexer_.Fail(start, absl::StrCat(start.text, " is not declared"));
    }
    lexer_.Expect("[");
    element.address = ParseExpr(lexer_, Variables());
    if (lexer_.Accept(",")) element.offset = ParseReference();
    lexer_.Expect("]");
    return element;
  }

  void ParseStore() {
    Store store = ParseElement(&Kernel::Buffer::stored);
    store.accumulate = lexer_.Accept("+=");
    if (!store.accumulate) {
      if (const auto op = CombiningOpNamed(lexer_.Peek().text)) {
        lexer_.Take();
        store.accumulate = true;
        store.combine = *op;
      }
      lexer_.Expect("=");
    }
    store.value = ParseReference();
    if (lexer_.Accept("if")) store.mask = ParseReference();
    store.per_inner_point = lexer_.Accept("per");
    if (store.per_inner_point) {
      lexer_.Expect("inner");
      lexer_.Expect("point");
    }
    kernel_.stores.push_back(std::move(store));
  }

  Scalar ParseScalar(DType dtype) {
    if (dtype == DType::kBool) {
      const bool is_true = lexer_.Accept("true");
      if (!is_true) lexer_.Expect("false");
      return Scalar::FromBool(is_true);
    }
    if (!IsFloat(dtype)) {
      return Scalar::FromInt(lexer_.Integer(Scalar::Lowest(dtype).ToInt(),
                                            Scalar::Highest(dtype).ToInt()),
                             dtype);
    }
    const bool is_negated = lexer_.Sees("-");
    const auto digits = (is_negated ? lexer_.PeekSecond() : lexer_.Peek()).text;
    double value = lexer_.Real();
    // Going through f64 would round twice.
    if (float narrow = 0;
        dtype != DType::kF64 &&
        std::from_chars(digits.begin(), digits.end(), narrow).ec ==
            std::errc()) {
      value = is_negated ? -narrow : narrow;
    }
    return Scalar::FromDouble(value, dtype);
  }

  // Reads what stands before a node's operands.
  void ParseOperation(Node& node) {
    node.fast_math = lexer_.Accept("fast");
    node.kind = Node::kCompute;
    for (const auto& [word, kind] : {std::pair("cast", Node::kCast),
                                     {"check", Node::kCheck},
                                     {"reduce", Node::kReduce},
                                     {"scan", Node::kScan},
                                     {"dot", Node::kDot},
                                     {"attend", Node::kAttend}}) {
      if (node.fast_math || !lexer_.Accept(word)) continue;
      node.kind = kind;
      break;
    }
    if (node.kind == Node::kCheck) node.fault = lexer_.Integer(0, kMaxIdInText);
    if (node.kind != Node::kCompute && node.kind != Node::kReduce &&
        node.kind != Node::kScan) {
      return;
    }
    const auto table = ScalarOpTable();
    const auto* def =
        std::ranges::find(table, lexer_.Peek().text, &ScalarOpDef::name);
    if (def == table.end()) return lexer_.FailExpecting("a scalar op");
    node.op = def->op;
    lexer_.Take();
  }

  void ParseNode() {
    const Token name = lexer_.Take();
    lexer_.Take();
    Node node{.dtype = ParseDType(lexer_)};
    lexer_.Expect("=");
    const bool is_constant = lexer_.Peek().kind != Token::kWord ||
                             lexer_.Sees("true") || lexer_.Sees("false") ||
                             lexer_.Sees("inf") || lexer_.Sees("nan");
    if (is_constant) {
      node.constant = ParseScalar(node.dtype);
    } else if (lexer_.Accept("index")) {
      node.kind = Node::kIndex;
      lexer_.Expect("(");
      node.expr = ParseExpr(lexer_, Variables());
      lexer_.Expect(")");
    } else if (NumberAfter('b', lexer_.Peek().text)) {
      const Store element = ParseElement(&Kernel::Buffer::loaded);
      node.kind = Node::kLoad;
      node.buffer = element.buffer;
      node.expr = element.address;
      if (element.offset != kNoNode) node.operands = {element.offset};
    } else {
      ParseOperation(node);
      lexer_.Expect("(");
      lexer_.List(")", [&] { node.operands.push_back(ParseReference()); });
    }
    if (!ids_.try_emplace(name.text, kernel_.nodes.size()).second) {
      lexer_.Fail(name, absl::StrCat(name.text, " is defined twice"));
    }
    if (!lexer_.ok()) return;
    node.axes = AxesOf(kernel_, node);
    kernel_.nodes.push_back(std::move(node));
  }

  Lexer& lexer_;
  VariableLookup outer_;
  absl::Span<const Expr> bound_to_;
  absl::flat_hash_map<absl::string_view, NodeId> ids_;
  Kernel kernel_;
};

}  // namespace

std::optional<int> NumberAfter(char prefix, absl::string_view word) {
  int number = 0;
  if (word.empty() || word[0] != prefix ||
      !absl::SimpleAtoi(word.substr(1), &number) || number > kMaxIdInText) {
    return std::nullopt;
  }
  return number;
}

int ParseNumbered(Lexer& lexer, char prefix, absl::string_view what) {
  const std::optional<int> number = NumberAfter(prefix, lexer.Peek().text);
  if (!number) lexer.FailExpecting(what);
  lexer.Take();
  return number.value_or(0);
}

Kernel ParseKernel(Lexer& lexer, VariableLookup outer,
                   absl::Span<const Expr> bound_to) {
  return KernelParser(lexer, outer, bound_to).Parse();
}

}  // namespace sirocco
