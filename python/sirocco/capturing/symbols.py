"""The numbers that vary in one rehearsal, and the guards on them.

The algebra is a builder's. The graph gets a builder of its own afterwards, when the guards have
shown each symbol's range, and which symbols are constants or depend on others.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from sirocco import _native, runtime
from sirocco.capturing.numbers import EXACT, Computed, Count, Float, Integer, Varying, current
from sirocco.capturing.places import Place
from sirocco.graph import Size

type Fold = Callable[[str, Any, Any], Any]

_ON_INTS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}
_UNBOUNDED = 2**63 - 1
_INT32 = 2**31 - 1
_LONGEST_SEARCH = 4096


class SizeGuard(NamedTuple):
    relation: str  # As for the op `require`.
    a: Any
    b: Any
    place: Place


class ValueGuard(NamedTuple):
    """An op on floats gives `outcome`. "same" is an equality that tells every float apart."""

    op: str
    outcome: bool
    operands: tuple[Any, ...]
    place: Place
    position: int  # How many steps come before it.


def fold_in(builder: _native.Builder, op: str, a: Any, b: Any) -> Any:
    """A divisor is known to be positive, though perhaps not to the builder."""
    if op in ("add", "sub", "mul"):
        return _ON_INTS[op](a, b)
    if op in ("min", "max"):
        return getattr(builder, op)(a, b)
    return (builder.mod if op == "mod" else builder.floor_div)(a, builder.max(b, 1))


def rewrite(number: Any, known: dict[int, Any], fold: Fold) -> Any:
    """Computes an Integer again from other values of its symbols. `known` goes by id, and grows."""
    if type(number) is not Integer:
        return number
    if id(number) not in known:
        if number.recipe is None:
            return number
        op, a, b = number.recipe
        known[id(number)] = fold(op, rewrite(a, known, fold), rewrite(b, known, fold))
    return known[id(number)]


def _is_proved(builder: _native.Builder, relation: str, a: Size, b: Size) -> bool:
    if relation == "differs":
        return any(_is_proved(builder, "at_most", x + 1, y) for x, y in ((a, b), (b, a)))
    return a == (b if relation == "equal" else builder.min(a, b))


def _size_of(number: Any) -> Size:
    size: Size = number.size if type(number) is Integer else int(number)
    return size


def _key(number: Any) -> Any:
    return (id(number),) if isinstance(number, Varying) else number


class Symbols:
    def __init__(self, here: Callable[[], Place], step_count: Callable[[], int]) -> None:
        self._here = here
        self._step_count = step_count
        self._builder = _native.Builder(runtime.core, "sizes", False)
        self._integers: dict[Size, Integer] = {}
        self._results: dict[Any, Any] = {}
        self.ranges: list[tuple[Integer, int, int]] = []  # Of each symbol.
        self.size_guards: dict[Any, SizeGuard] = {}
        self.value_guards: dict[Any, ValueGuard] = {}
        self.pins_a_value = False

    @property
    def sizes(self) -> list[Any]:
        """The symbols that stand for the inputs' sizes and strides."""
        return [symbol for symbol, _, _ in self.ranges if not symbol.is_free]

    def new_size(self, value: int, least: int = 1) -> Integer:
        return self._new_symbol(value, least, _UNBOUNDED, is_free=False)

    def new_integer(self, value: int) -> Integer:
        """`value` must be within EXACT."""
        limit = _INT32 if abs(value) <= _INT32 else EXACT
        return self._new_symbol(value, -limit, limit, is_free=True)

    def _new_symbol(self, value: int, least: int, most: int, is_free: bool) -> Integer:
        typical = 2 if value == 1 else value
        size = self._builder.symbol(least, most, typical)
        symbol = self._integers[size] = Integer(self, size, value, typical, None, is_free)
        self.ranges.append((symbol, least, most))
        return symbol

    def apply(self, op: str, a: Any, b: Any) -> Any:
        """Arithmetic that adds no guard."""
        key = op, _key(a), _key(b)
        result = self._results.get(key)
        if result is None:
            result = self._results[key] = self._apply(op, a, b)
        return result

    def _apply(self, op: str, a: Any, b: Any) -> Any:
        operands = [each for each in (a, b) if type(each) is Integer]
        a, b = (each if type(each) is Integer else int(each) for each in (a, b))
        size = fold_in(self._builder, op, _size_of(a), _size_of(b))
        if isinstance(size, int):
            return size
        if size not in self._integers:
            divisor = max(current(b), 1) if op in ("floordiv", "mod") else current(b)
            value, typical = _ON_INTS[op](current(a), divisor), self._builder.hint(size)
            is_free = any(each.is_free for each in operands)
            self._integers[size] = Integer(self, size, value, typical, (op, a, b), is_free)
        return self._integers[size]

    def multiply(self, a: Any, b: Any) -> Any:
        product = self.apply("mul", a, b)
        if type(product) is Integer and product.is_free:
            self._guard("at_most", -EXACT, product)
            self._guard("at_most", product, EXACT)
        return product

    def new_reading(self, value: float) -> Any:
        """What `item` gives."""
        if type(value) is int and abs(value) >= EXACT:
            return value
        return (Count if type(value) is int else Float)(self, value, None, is_read=True)

    def computed(self, op: str, value: float, *operands: Any) -> Any:
        key = op, type(value), *map(_real_key, operands)
        if key not in self._results:
            kind = Count if type(value) is int else Float
            self._results[key] = kind(self, value, (op, *operands), _is_read(operands))
        return self._results[key]

    def keep_exact(self, count: Count) -> None:
        self.expect("lt", True, abs(count), EXACT)

    def compare(self, name: str, a: Any, b: Any) -> bool:
        """`name` is that of a function in `operator`."""
        outcome: bool = getattr(operator, name)(current(a), current(b))
        # No integer of ours is as great as the ones that eager uses for "no limit".
        if a is not b and max(abs(current(a)), abs(current(b))) <= 2**60:
            self._guard(*self._relation(name, outcome, a, b))
        return outcome

    def proves(self, name: str, a: Any, b: Any) -> bool:
        """Whether a comparison has the same outcome for all values."""
        if not {type(a), type(b)} <= {int, Integer}:
            return False
        if a is b or max(abs(current(a)), abs(current(b))) > 2**60:
            return True
        relation, a, b = self._relation(name, getattr(operator, name)(current(a), current(b)), a, b)
        return _is_proved(self._builder, relation, _size_of(a), _size_of(b))

    def _relation(self, name: str, outcome: bool, a: Any, b: Any) -> tuple[str, Any, Any]:
        if name in ("eq", "ne"):
            return ("equal" if outcome == (name == "eq") else "differs"), a, b
        if (name in ("gt", "ge")) == outcome:
            a, b = b, a
        is_strict = (name in ("lt", "gt")) == outcome
        return "at_most", (self.apply("add", a, 1) if is_strict else a), b

    def _guard(self, relation: str, a: Any, b: Any) -> None:
        key = relation, _key(a), _key(b)
        if key not in self.size_guards:
            a, b = (each if type(each) is Integer else int(each) for each in (a, b))
            self.size_guards[key] = SizeGuard(relation, a, b, self._here())

    def expect(self, op: str, outcome: bool, *operands: Any) -> bool:
        key = op, *map(_real_key, operands)
        if key not in self.value_guards:
            position = self._step_count() if _is_read(operands) else 0
            self.value_guards[key] = ValueGuard(op, outcome, operands, self._here(), position)
        return outcome

    def pin(self, number: Any) -> Any:
        if type(number) is Integer:
            self._guard("equal", number, number.current)
        elif isinstance(number, Computed) and not number.is_pinned:
            number.is_pinned = True
            if number.recipe is None or number.is_read:
                self.pins_a_value = True
                self.expect("same", True, number, number.current)
            else:
                for operand in number.recipe[1:]:
                    self.pin(operand)
        return current(number)


def _is_read(operands: tuple[Any, ...]) -> bool:
    return any(isinstance(each, Computed) and each.is_read for each in operands)


def _real_key(number: Any) -> Any:
    return number.hex() if type(number) is float else _key(number)


class Solution:
    """What the guards say about the symbols."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._ranges = {id(each): [least, most] for each, least, most in symbols.ranges}
        self._free = [each for each, _, _ in symbols.ranges]
        self._solved: dict[int, Any] = {}  # In terms of the free symbols, by id.
        self.guards = list(symbols.size_guards.values())
        below = {id(self._gap(each)) for each in self.guards if each.relation == "at_most"}
        is_tight = [
            id(self._gap(each._replace(a=each.b, b=each.a))) in below for each in self.guards
        ]
        for guard, tight in zip(list(self.guards), is_tight, strict=True):
            if guard.relation == "equal" or (guard.relation == "at_most" and tight):
                self._solve(guard)
        for relation in ("at_most", "differs"):
            for guard in self.guards:
                if guard.relation == relation:
                    self._narrow(guard)

    @property
    def pins(self) -> bool:
        """Whether a guard holds some integer at one value, other than by broadcasting it."""
        fixed = (each.b for each in self.guards if each.relation == "equal")
        solved = (*fixed, *self._solved.values())
        return any(type(each) is int and abs(each) > 1 for each in solved) or any(
            type(self._solved.get(id(each))) is int and each.is_free
            for each, _, _ in self._symbols.ranges
        )

    def in_terms_of(
        self, builder: _native.Builder
    ) -> tuple[Callable[[Any], Size], list[SizeGuard]]:
        """Makes the symbols that remain.

        Gives a function that translates an integer, and the guards that their ranges do not prove.
        """

        def fold(op: str, a: Any, b: Any) -> Any:
            return fold_in(builder, op, a, b)

        known: dict[int, Any] = {}
        for symbol in self._free:
            least, most = self._ranges[id(symbol)]
            fixed = least == most
            known[id(symbol)] = least if fixed else builder.symbol(least, most, symbol.typical)
        # A solution's recipe may mention solved symbols, though they cancel out.
        cancelled = known | dict.fromkeys(self._solved, 1)
        known |= {key: rewrite(each, cancelled, fold) for key, each in self._solved.items()}
        guards = [
            each._replace(a=rewrite(each.a, known, fold), b=rewrite(each.b, known, fold))
            for each in self.guards
        ]
        # Such as n // 2 == 1, which fixes no symbol but must broadcast.
        for guard in self.guards:
            if guard.relation == "equal" and type(guard.a) is Integer and type(guard.b) is int:
                known[id(guard.a)] = guard.b
        needed = [each for each in guards if not _is_proved(builder, *each[:3])]
        return functools.partial(rewrite, known=known, fold=fold), needed

    def _gap(self, guard: SizeGuard) -> Any:
        apply = self._symbols.apply
        return rewrite(apply("sub", guard.a, guard.b), dict(self._solved), apply)

    def _line(self, gap: Any, symbol: Integer) -> tuple[int, Any] | None:
        """The slope of `gap` in `symbol`, if that is a constant, and `gap` at its present value."""
        apply = self._symbols.apply
        here, further = (rewrite(gap, {id(symbol): symbol.current + i}, apply) for i in (0, 1))
        slope = apply("sub", further, here)
        if type(slope) is not int or slope == 0:
            return None
        line = apply("add", here, apply("mul", slope, apply("sub", symbol, symbol.current)))
        return (slope, here) if line is gap else None

    def _solve(self, guard: SizeGuard) -> None:
        apply, gap = self._symbols.apply, self._gap(guard)
        for position in reversed(range(len(self._free) if type(gap) is Integer else 0)):
            symbol = self._free[position]
            slope, here = self._line(gap, symbol) or (0, None)
            if abs(slope) == 1 or type(here) is int:
                value = apply("sub", symbol.current, apply("mul", here, slope))
                for key, each in self._solved.items():
                    self._solved[key] = rewrite(each, {id(symbol): value}, apply)
                self._solved[id(symbol)] = value
                del self._free[position]
                least, most = self._ranges[id(symbol)]
                self.guards.append(SizeGuard("at_most", least, symbol, guard.place))
                if most != _UNBOUNDED:
                    self.guards.append(SizeGuard("at_most", symbol, most, guard.place))
                return

    def _least_that_fits(self, gap: Any, symbol: Integer, least: int) -> int:
        """For guards such as n // 5 - 1 >= 1. Nothing fuses over a size that may be negative."""
        for value in range(least, min(symbol.current, least + _LONGEST_SEARCH)):
            there = rewrite(gap, {id(symbol): value}, self._symbols.apply)
            if type(there) is not int or there <= 0:
                return value
            least = value + 1
        return least

    def _narrow(self, guard: SizeGuard) -> None:
        gap = self._gap(guard)
        for symbol in self._free if type(gap) is Integer else ():
            slope, here = self._line(gap, symbol) or (0, None)
            ends = self._ranges[id(symbol)]
            if type(here) is not int:
                if guard.relation == "at_most":
                    ends[0] = self._least_that_fits(gap, symbol, ends[0])
                continue
            if guard.relation == "differs":
                # Only a value at an end of the range can be taken out of it.
                for end, inwards in ((0, 1), (1, -1)):
                    if here + slope * (ends[end] - symbol.current) == 0:
                        ends[end] += inwards
            elif slope > 0:
                ends[1] = min(ends[1], symbol.current + -here // slope)
            else:
                ends[0] = max(ends[0], symbol.current - here // slope)
