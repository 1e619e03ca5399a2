"""Python numbers that vary from call to call, as the user's code and torch's C++ see them.

Each has the value of the call being recorded, and knows how it was computed. Arithmetic gives
another. A comparison gives a plain bool and adds a guard. Whatever needs the plain number, such as
`range`, pins it: a guard then holds it at its present value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from sirocco.capturing.symbols import Symbols

EXACT = 2**53  # Up to here, an integer is also a float.
_MAX_POWER = 8


class Varying:
    """What an int and a float that vary have in common."""

    symbols: Symbols
    current: Any
    recipe: tuple[Any, ...] | None  # An op and its operands; None for an input.

    node: Any = property(lambda self: Node(self))  # What torch's C++ works with.

    @property
    def description(self) -> Any:
        return self.current.hex() if type(self.current) is float else self.current

    def pin(self) -> Any:
        return self.symbols.pin(self)

    def __bool__(self) -> bool:
        return bool(calculate("ne", self, 0))

    def __pos__(self) -> Any:
        return self

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        return repr(self.pin())

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.current), (self.pin(),)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __divmod__(self, other: Any) -> Any:
        return calculate("floordiv", self, other), calculate("mod", self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return calculate("floordiv", other, self), calculate("mod", other, self)

    def __sym_max__(self, other: Any) -> Any:
        return _extreme("max", self, unwrap(other))

    def __sym_min__(self, other: Any) -> Any:
        return _extreme("min", self, unwrap(other))

    def __sym_float__(self) -> Any:
        return calculate("mul", self, 1.0)


class _Whole(Varying, torch.SymInt):
    @property  # type: ignore[misc]
    def __class__(self) -> type[int]:  # type: ignore[override]
        return int

    def __index__(self) -> int:
        return int(self.pin())

    __int__ = __index__

    def __neg__(self) -> Any:
        return calculate("sub", 0, self)

    def __invert__(self) -> Any:
        return calculate("sub", -1, self)

    def __abs__(self) -> Any:
        if type(self) is Count:
            return self.symbols.computed("abs", abs(self.current), self)
        return _extreme("max", self, -self)

    def __round__(self, digits: Any = None) -> Any:
        return self if digits is None else round(self.pin(), digits)

    __floor__ = __ceil__ = __trunc__ = Varying.__pos__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(self.pin(), name)


class Integer(_Whole):
    """One that is known before a call starts. There is one for each distinct expression."""

    def __init__(
        self, symbols: Symbols, size: Any, current: int, typical: int, recipe: Any, is_free: bool
    ) -> None:
        self.symbols = symbols
        self.size = size
        self.current = current
        self.typical = typical
        self.recipe = recipe
        self.is_free = is_free  # Whether it depends on a Python int, which no memory bounds.


class Computed(Varying):
    """A number that the graph computes, in f64."""

    dtype: torch.dtype

    def __init__(
        self,
        symbols: Symbols,
        current: float,
        recipe: tuple[Any, ...] | None,
        is_read: bool = False,
    ) -> None:
        self.symbols = symbols
        self.current = current
        self.recipe = recipe
        self.is_read = is_read  # Whether it depends on a tensor's element.
        self.is_pinned = False


class Count(Computed, _Whole):
    """An integer that depends on a tensor's element."""

    dtype = torch.int64


class Float(Computed, torch.SymFloat):
    dtype = torch.float64

    @property  # type: ignore[misc]
    def __class__(self) -> type[float]:  # type: ignore[override]
        return float

    def __neg__(self) -> Any:
        return self.symbols.computed("neg", -self.current, self)

    def __abs__(self) -> Any:
        return self.symbols.computed("abs", abs(self.current), self)

    def __int__(self) -> int:
        return operator.index(self.__trunc__())

    def __floor__(self) -> Any:
        ratio = self._ratio()
        return math.floor(self.pin()) if ratio is None else ratio[0] // ratio[1]

    def __ceil__(self) -> Any:
        ratio = self._ratio()
        return math.ceil(self.pin()) if ratio is None else -(-ratio[0] // ratio[1])

    def __trunc__(self) -> Any:
        ratio = self._ratio()
        if ratio is None:
            return math.trunc(self.pin())
        return self.__floor__() if ratio[0] * ratio[1] >= 0 else self.__ceil__()

    def __round__(self, digits: Any = None) -> Any:
        return round(self.pin(), digits)

    def is_integer(self) -> bool:
        return bool(self % 1 == 0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(float, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(self.pin(), name)

    def _ratio(self) -> tuple[Any, Any] | None:
        """This as a quotient of sizes, too small for rounding to carry it past an integer."""
        op, *operands = self.recipe or ("",)
        if op not in ("div", "mul"):
            return None
        ratios: list[tuple[Any, Any]] = []
        for each in operands:
            if type(each) is Integer and not each.is_free:
                ratios.append((each, 1))
            elif type(each) in (int, float) and math.isfinite(each):
                ratios.append(each.as_integer_ratio())
                if max(map(abs, ratios[-1])) > 2**20:
                    return None
            else:
                return None
        (a, b), (c, d) = ratios
        return (a * d, b * c) if op == "div" else (a * c, b * d)


def current(number: Any) -> Any:
    return number.current if isinstance(number, Varying) else number


def pinned(number: Any) -> Any:
    return number.pin() if isinstance(number, Varying) else number


def unwrap(number: Any) -> Any:
    """C++ hands our numbers back inside torch's own types."""
    return number.node.number if type(number) in (torch.SymInt, torch.SymFloat) else number


_INTEGER_TYPES = (int, Integer, bool)
_WHOLE_TYPES = (*_INTEGER_TYPES, Count)
_NUMBER_TYPES = (*_WHOLE_TYPES, float, Float)
NUMBER_TYPES = (Integer, Count, Float, torch.SymInt, torch.SymFloat)  # Those that vary.
_REAL_OPS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floor_div",
    "mod": "mod",
    "pow": "libm_pow",
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def calculate(name: str, a: Any, b: Any) -> Any:
    """Applies the function of that name in `operator`."""
    function = getattr(operator, f"__{name}__")
    if type(a) in _INTEGER_TYPES and type(b) in _INTEGER_TYPES:
        if type(a) is not Integer and type(b) is not Integer:
            return function(a, b)
        result = _on_integers(name, a, b)
        if result is not None:
            return result
    elif type(a) not in _NUMBER_TYPES or type(b) not in _NUMBER_TYPES:
        return _on_others(name, a, b)
    elif not (isinstance(a, Varying) or isinstance(b, Varying)):
        return function(a, b)
    value = function(current(a), current(b))
    result = _on_floats(name, a, b, value)
    return function(pinned(a), pinned(b)) if result is None else result


def _on_integers(name: str, a: Any, b: Any) -> Any:
    symbols = a.symbols if type(a) is Integer else b.symbols
    x, y = current(a), current(b)
    if name in _COMPARISONS:
        return symbols.compare(name, a, b)
    if max(abs(x), abs(y)) > EXACT:
        return None
    if name in ("add", "sub"):
        return symbols.apply(name, a, b)
    if name == "mul" and abs(x * y) <= EXACT:
        return symbols.multiply(a, b)
    if name in ("floordiv", "mod") and y != 0:
        if b > 0:
            return symbols.apply(name, a, b)
        if b < 0:
            result = symbols.apply(name, -a, -b)
            return -result if name == "mod" else result
    if name == "pow" and type(b) is int and 0 <= b <= _MAX_POWER:
        return math.prod([a] * b)
    return None


def _on_floats(name: str, a: Any, b: Any, value: Any) -> Any:
    symbols = a.symbols if isinstance(a, Varying) else b.symbols
    if any(type(each) in _WHOLE_TYPES and abs(current(each)) > EXACT for each in (a, b)):
        return None
    if name in _COMPARISONS:
        return symbols.expect(name, value, a, b)
    if name not in _REAL_OPS or type(value) not in (int, float):
        return None
    if type(value) is int and (
        name == "pow" or Count not in (type(a), type(b)) or abs(value) >= EXACT
    ):
        return None
    # Python raises, or gives another type, where C gives an infinity or a NaN.
    if name in ("truediv", "floordiv", "mod"):
        bool(b)
    if name == "pow" and not math.isfinite(value):
        return None
    if name == "pow" and type(a) in _WHOLE_TYPES and type(b) in _WHOLE_TYPES and b >= 0:
        return None
    result = symbols.computed(_REAL_OPS[name], value, a, b)
    if name == "pow":
        symbols.expect("isfinite", True, result)
    elif type(result) is Count:
        symbols.keep_exact(result)
    return result


def _on_others(name: str, a: Any, b: Any) -> Any:
    if type(unwrap(a)) in _NUMBER_TYPES and type(unwrap(b)) in _NUMBER_TYPES:
        return calculate(name, unwrap(a), unwrap(b))
    other = b if isinstance(a, Varying) else a
    if isinstance(other, torch.Tensor) or not hasattr(other, "__truediv__"):
        return NotImplemented
    return getattr(operator, f"__{name}__")(pinned(a), pinned(b))


def _extreme(name: str, a: Any, b: Any) -> Any:
    if {type(a), type(b)} in ({Integer}, {Integer, int}):
        return (a if type(a) is Integer else b).symbols.apply(name, a, b)
    return max(a, b) if name == "max" else min(a, b)


def _method(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    if reflected:
        return lambda self, other: calculate(name, other, self)
    return lambda self, other: calculate(name, self, other)


for _name in (*_REAL_OPS, "and", "or", "xor", "lshift", "rshift"):
    setattr(Varying, f"__{_name}__", _method(_name))
    setattr(Varying, f"__r{_name}__", _method(_name, reflected=True))
for _name in _COMPARISONS:
    setattr(Varying, f"__{_name}__", _method(_name))


class Node:
    """A number as torch's SymNode protocol has it."""

    def __init__(self, number: Any) -> None:
        self.number = number

    def is_int(self) -> bool:
        return type(self.number) in (int, Integer, Count)

    def is_float(self) -> bool:
        return type(self.number) in (float, Float)

    def is_bool(self) -> bool:
        return False

    is_nested_int = is_bool

    def has_hint(self) -> bool:
        return True

    def wrap_int(self, number: Any) -> Node:
        return Node(number)

    wrap_float = wrap_int

    def clone(self) -> Node:
        return self

    def maybe_as_int(self) -> int | None:
        return self.number if type(self.number) is int else None

    def guard_int(self, *place: Any) -> Any:
        return pinned(self.number)

    guard_float = int_ = guard_int

    def str(self) -> Any:
        return repr(current(self.number))

    _graph_repr = str

    def neg(self) -> Node:
        return Node(-self.number)

    def floor(self) -> Node:
        return Node(math.floor(self.number))

    def ceil(self) -> Node:
        return Node(math.ceil(self.number))

    def sym_float(self) -> Node:
        return Node(self.number * 1.0)

    def sym_min(self, other: Node) -> Node:
        return Node(_extreme("min", self.number, other.number))

    def sym_max(self, other: Node) -> Node:
        return Node(_extreme("max", self.number, other.number))


class Condition:
    """A bool as that protocol has it. Nothing is guarded until C++ branches on it."""

    def __init__(
        self, value: bool, guard: Callable[[], Any], is_proved: Callable[[], bool]
    ) -> None:
        self._value = value
        self._guard = guard
        self._is_proved = is_proved

    def is_bool(self) -> bool:
        return True

    def is_int(self) -> bool:
        return False

    is_float = is_nested_int = is_int
    has_hint = is_bool

    def wrap_bool(self, value: bool) -> Condition:
        return Condition(value, lambda: None, lambda: True)

    def clone(self) -> Condition:
        return self

    def str(self) -> Any:
        return repr(self._value)

    def guard_bool(self, *place: Any) -> bool:
        self._guard()
        return self._value

    bool_ = expect_true = guard_or_false = guard_or_true = guard_size_oblivious = guard_bool

    def statically_known_true(self, *place: Any) -> bool:
        return self._value and self._is_proved()

    def sym_not(self) -> Condition:
        return Condition(not self._value, self._guard, self._is_proved)

    def sym_or(self, other: Condition) -> Condition:
        true = [each for each in (self, other) if each._value]
        if true:
            return next((each for each in true if each._is_proved()), true[0])
        return Condition(
            False,
            lambda: (self._guard(), other._guard()),
            lambda: self._is_proved() and other._is_proved(),
        )

    def sym_and(self, other: Condition) -> Condition:
        return self.sym_not().sym_or(other.sym_not()).sym_not()

    def sym_ite(self, then: Any, otherwise: Any) -> Any:
        return then if self.guard_bool() else otherwise


def _arithmetic(name: str) -> Callable[[Node, Node], Node]:
    return lambda a, b: Node(calculate(name, a.number, b.number))


def _comparison(name: str) -> Callable[[Node, Node], Condition]:
    def compare(first: Node, second: Node) -> Condition:
        a, b = first.number, second.number

        def is_proved() -> bool:
            varying = [each for each in (a, b) if isinstance(each, Varying)]
            return not varying or varying[0].symbols.proves(name, a, b)

        value = getattr(operator, name)(current(a), current(b))
        return Condition(value, lambda: calculate(name, a, b), is_proved)

    return compare


for _name in _REAL_OPS:
    for _prefix in ("", "int_", "float_"):
        setattr(Node, _prefix + _name, _arithmetic(_name))
for _name in _COMPARISONS:
    setattr(Node, _name, _comparison(_name))
