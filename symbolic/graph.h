// The statement IR: a straight-line program over tensors that may alias.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "symbolic/dtype.h"
#include "symbolic/expr.h"
#include "symbolic/layout.h"

namespace sirocco {

struct ContextType;
struct Graph;
struct OpDef;
using GraphRef = std::shared_ptr<const Graph>;

// A tensor of a graph. Prints as %<id>.
struct Tensor {
  int id = -1;
  friend auto operator<=>(const Tensor&, const Tensor&) = default;
};

struct TensorInfo {
  TensorType type;
  // The tensor that owns the storage: itself, unless it is a view. A root has
  // offset 0, and a view has its root's dtype and device. A root that a
  // statement makes is dense.
  Tensor root;
  // As of the tensor's definition. Only hosts read it: it changes no value.
  bool stop_gradient = true;
};

// An operand or attribute. Every integer, constant or symbolic, is an Expr.
struct Argument {
  using List = std::vector<Argument>;
  using Map = std::vector<std::pair<std::string, Argument>>;
  struct Slice {
    List bounds;  // Start, stop and step; each may be none.
  };
  std::variant<std::monostate, Tensor, bool, Expr, double, DType, DeviceId,
               std::string, List, Map, Slice>
      value;

  // NOLINTBEGIN(google-explicit-constructor): calls read as {x, 1, true}.
  Argument() = default;
  Argument(Tensor tensor) : value(tensor) {}
  Argument(bool flag) : value(flag) {}
  Argument(int integer) : value(Expr(integer)) {}
  Argument(int64_t integer) : value(Expr(integer)) {}
  Argument(Expr size) : value(std::move(size)) {}
  Argument(double real) : value(real) {}
  Argument(DType dtype) : value(dtype) {}
  Argument(DeviceId device) : value(device) {}
  Argument(const char* text) : value(std::string(text)) {}
  Argument(std::string text) : value(std::move(text)) {}
  Argument(List list) : value(std::move(list)) {}
  Argument(Map map) : value(std::move(map)) {}
  Argument(Slice slice) : value(std::move(slice)) {}
  // NOLINTEND(google-explicit-constructor)
  template <typename Range>
  static Argument ListOf(const Range& items) {
    return Argument(List(std::begin(items), std::end(items)));
  }

  bool is_none() const { return value.index() == 0; }
  // Null if the argument is something else.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&value);
  }
  // Visits the tensors inside, however they nest.
  void ForEachTensor(absl::FunctionRef<void(Tensor)> visit) const;
  // Visits what is not a list, map or slice.
  void ForEachLeaf(absl::FunctionRef<void(Argument&)> visit);
};

using Keywords = Argument::Map;

// Where a statement came from, for errors and for `explain`.
struct Origin {
  std::string op;     // The host's name for the call, such as "aten.addmm".
  std::string layer;  // Such as "encoder.layer.0.output".
  std::string file;
  int line = 0;
  // The rest of the source stack as files and lines, innermost first.
  std::vector<std::pair<std::string, int>> callers;

  // "aten.addmm at model.py:12 (encoder.layer.0.output)"
  std::string ToString() const;
  // `message`, followed by this origin if anything is known of it.
  std::string Locate(absl::string_view message) const;
};
using OriginRef = std::shared_ptr<const Origin>;

// A mode that statements are recorded under, such as no_grad. See contexts.h.
struct Context {
  std::shared_ptr<const ContextType> type;
  Argument value;  // Holds no tensor or symbol.
};
// Outermost first, and null if there are none.
using ContextStack = std::shared_ptr<const std::vector<Context>>;

// What a layer, graph or function statement calls.
struct Callee {
  std::string name;  // A layer's name is one step of the layer path.
  GraphRef body;
  int64_t identity = 0;  // The host's number for a layer.
  // Set to hold a layer weakly: once it is gone, the graph is invalid.
  std::optional<std::weak_ptr<const void>> owner;
  // The builder fills these in: how deep the calls nest, this one included, and
  // how many statements they reach.
  int depth = 0;
  int64_t size = 0;
};

struct Statement {
  // A method is an op whose first argument is its receiver. The last three have
  // the op "call" and a callee.
  enum Kind : uint8_t { kApi, kMethod, kLayer, kGraph, kFunction };

  const OpDef* op = nullptr;
  // One for each of the op's parameters, in order, with defaults filled in and
  // axes counted from the front.
  std::vector<Argument> arguments;
  std::vector<Tensor> results;
  OriginRef origin;  // Never null.
  // Allows approximate functions, contraction and flushed denormals.
  bool fast_math = false;
  Kind kind = kApi;
  ContextStack contexts;
  std::shared_ptr<const Callee> callee;

  // The argument for a parameter of the op; none for any other name.
  const Argument& operator[](absl::string_view parameter) const;
  // These are for a parameter of that kind.
  template <typename T>
  const T& Get(absl::string_view parameter) const {
    return std::get<T>((*this)[parameter].value);
  }
  template <typename T>
  std::vector<T> GetList(absl::string_view parameter) const {
    std::vector<T> items;
    for (const Argument& item : Get<Argument::List>(parameter)) {
      items.push_back(std::get<T>(item.value));
    }
    return items;
  }
  int axis() const { return static_cast<int>(Get<Expr>("axis").offset()); }
  // The parameter "axes", or "axis" alone.
  std::vector<int> axes() const;
  void ForEachOperand(absl::FunctionRef<void(Tensor)> visit) const;
};

// A fact about the symbols that inference relied on but could not prove. It is
// checked before a call does anything.
struct Requirement {
  enum Relation : uint8_t { kEqual, kAtMost };
  Relation relation = kEqual;
  Expr lhs;
  Expr rhs;
  std::string problem;  // Such as "add: sizes along axis 1 must match".
  OriginRef origin;
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;

  // The error, given the two sides.
  absl::Status Failure(const Expr& left, const Expr& right) const;
};

struct Input {
  std::string name;
  // A root tensor with any strides, or an integer. A call finds each symbol's
  // value where it stands alone as a size, a stride or an integer input, and
  // checks every other size and stride against its expression.
  std::variant<Tensor, Expr> value;
  // Inputs with the same non-negative group may overlap in memory in any way.
  // A call is refused if an input that the graph writes overlaps any other.
  int overlap_group = -1;
  // A weight, which a holder supplies by name.
  bool is_parameter = false;
  // The caller promises that, while the program lives, a tensor given at one
  // address always holds the same values. Work that depends on such tensors
  // alone may then be done once.
  bool is_fixed = false;
};

struct Graph {
  std::string name;
  std::vector<Expr> symbols;        // By id.
  std::vector<TensorInfo> tensors;  // By id.
  std::vector<Input> inputs;
  std::vector<Statement> statements;
  std::vector<Requirement> requirements;
  // Outputs alias inputs and each other just as their roots say.
  std::vector<Tensor> outputs;

  const TensorType& type(Tensor tensor) const {
    return tensors[tensor.id].type;
  }
  Tensor root(Tensor tensor) const { return tensors[tensor.id].root; }
};

// Checks that tensors are defined once and before use, that each statement's
// results are what its op infers, and that no layer has expired, in callees
// too.
absl::Status Verify(const Graph& graph);

// The statements that the graph runs, with each call counted as its body.
int64_t OperationCount(const Graph& graph);

// The text form, which ParseGraph (graph_parser.h) reads back. Tensors are
// numbered in order of definition.
std::string ToString(const Graph& graph);
// Equal for graphs that differ only in their names, origins, tensor ids and
// symbols' hints. A cache adds its target and options.
std::string StructuralKey(const Graph& graph);
std::string ToString(const Argument& argument);

}  // namespace sirocco
