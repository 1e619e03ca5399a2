"""Runs the user's Python a second time, with no kernels, and turns what it calls into a program."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch

from sirocco import _dispatch, _native, _torch
from sirocco.aten.eager import Role, traits_of
from sirocco.capturing import aliasing, recovery, stand_ins
from sirocco.capturing.numbers import EXACT, NUMBER_TYPES, Float, unwrap
from sirocco.capturing.places import NOWHERE, NotRecordable
from sirocco.capturing.stand_ins import StandIn
from sirocco.capturing.tape import Tape, Watcher
from sirocco.capturing.trace import Handle, Step, Trace
from sirocco.capturing.tracer import Call, Mismatch, Tracer
from sirocco.capturing.translation import Translation
from sirocco.errors import Unsupported
from sirocco.options import Options
from sirocco.recorder import can_hold

__all__ = ["Given", "Mismatch", "Rehearsal"]


class Given(NamedTuple):
    name: str
    value: torch.Tensor | int | float
    varying: frozenset[int] = frozenset()  # The axes that have changed. A number always varies.
    is_fixed: bool = False  # A weight, under `freeze`.


class _Stop(BaseException):
    """Leaves the user's code, whose `except Exception` must not carry on."""


def _answer(tracer: Tracer, call: Call) -> Any:
    if not any(type(each) is StandIn for each in call.given_args):
        return _dispatch.run_as_eager(call.op, call.given_args, call.given_kwargs)
    operands = tracer.load(call.given_args, call)
    return stand_ins.answer(call.traits.name, *operands, *call.given_kwargs.values())


def _refuse(tracer: Tracer, call: Call) -> Any:
    raise tracer.refusal(f"{call.traits.name}: {call.traits.reason}")


_HANDLERS: dict[Role, Callable[[Tracer, Call], Any]] = {
    Role.COMPUTE: Tracer.compute,
    Role.WRITE: aliasing.write,
    Role.VIEW: aliasing.view,
    Role.RESTRIDE: aliasing.restride,
    Role.COMPOSITE: Tracer.composite,
    Role.READ: Tracer.read,
    Role.LITERAL: Tracer.literal,
    Role.QUESTION: _answer,
    Role.REFUSED: _refuse,
}
_UNLOADED = (Role.LITERAL, Role.QUESTION, Role.REFUSED)


class Rehearsal(Watcher):
    """Leaving it raises Mismatch or NotRecordable, even if the user's code has caught them."""

    def __init__(
        self,
        tape: Tape,
        given: Sequence[Given],
        options: Options,
        name: str,
        layer_names: Mapping[int, str],
        reads_vary: bool = False,
    ) -> None:
        """`layer_names` has the path of each module, by id.

        With `reads_vary`, `item` gives a number that varies, where it would otherwise be pinned.
        """
        self._given = given
        self._name, self._options, self._layer_names = name, options, layer_names
        self._reads_vary = reads_vary and bool(tape.read)
        self._trace = Trace([None] * len(given))
        positions = {id(each.value): place for place, each in enumerate(given)}
        self._tracer = Tracer(iter(tape.entries), self._trace, positions, self._reads_vary)
        self._failure: Exception | None = None
        # After `finish`: whether the program serves only one value of a number that was read from
        # a tensor, or of a size or number that was to vary.
        self.pins = False
        self._delays_writes = False
        self._host_steps: Sequence[Step] = ()
        self.stand_ins: dict[int, Any] = {}
        layouts = stand_ins.InputLayouts(self._tracer.symbols)
        for place, each in enumerate(given):
            if not isinstance(each.value, torch.Tensor):
                self.stand_ins[place] = self._trace.inputs[place] = self._number(each)
            elif each.varying or (self._reads_vary and id(each.value) in tape.read):
                self._add_stand_in(place, each.value, layouts)

    @property
    def is_symbolic(self) -> bool:
        return bool(self.stand_ins) or self._reads_vary

    @property
    def dynamic_axes(self) -> list[frozenset[int]]:
        """After the second run: for each given, the axes that the program checks by itself."""
        return [
            # The stride of an axis of size 1 often changes, and never matters.
            frozenset(i for i, size in enumerate(each.shape) if each.varies or size == 1)
            if type(each) is Handle and can_hold(given.value)
            else frozenset()
            for given, each in zip(self._given, self._trace.inputs, strict=True)
        ]

    def __enter__(self) -> Self:
        self._start(self._tracer.places, self._refuse_hidden_read)
        self._tracer.mode = self._mode
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.stop()
        self._tracer.close()
        if error is not None and not isinstance(error, Exception | _Stop):
            return
        if isinstance(self._failure, Unsupported | Mismatch):
            raise self._failure from None
        if (cause := self._failure or error) is not None:
            raise Mismatch(f"the second run raised {cause!r}") from cause
        if (entry := next(self._tracer.entries, None)) is not None:
            raise Mismatch(f"the second run ended before {entry.op}")

    def is_leaf(self, item: object) -> bool:
        """Whether the program can give this: a tensor or number that the second run computed."""
        if type(item) in NUMBER_TYPES:
            return not any(item is each for each in self.stand_ins.values())
        handle = self._tracer.find(item)
        return handle is not None and handle.given is None

    def finish(self, leaves: Sequence[Any]) -> _native.Program:
        """The program takes the givens' values in order, and gives the leaves in order."""
        results = [self._tracer.find(each) or unwrap(each) for each in leaves]
        for tensor, handle in zip(leaves, results, strict=True):
            if type(handle) is Handle:
                self._check_gradient(tensor, handle)
        translation = Translation(
            self._trace,
            self._tracer.symbols,
            self._given,
            self._name,
            self._options,
            self._layer_names,
        )
        program = translation.finish(results)
        self.pins, self._host_steps = translation.pins, translation.host_steps
        self._delays_writes = translation.delays_writes
        return program

    def plan_recovery(
        self, places: Mapping[int, int], has_stores: bool
    ) -> recovery.Recovery | None:
        """After `finish`. None is needed if an error leaves nothing undone that eager does."""
        if not (has_stores or self._delays_writes):
            return None
        inputs = [each.value for each in self._given]
        return recovery.plan(self._trace.steps, self._host_steps, inputs, places)

    def _check_gradient(self, tensor: torch.Tensor, handle: Handle) -> None:
        place = handle.owner.given
        base: Any = None if place is None else self._given[place].value
        if tensor.requires_grad != (base is not None and base.requires_grad):
            raise NotRecordable("a result is detached, or made to require a gradient", NOWHERE)

    def _number(self, given: Given) -> Any:
        value: Any = given.value
        if isinstance(value, float):
            return Float(self._tracer.symbols, value, None)
        if abs(value) > EXACT:
            raise NotRecordable(f"{given.name} is too great an integer to vary", NOWHERE)
        return self._tracer.symbols.new_integer(value)

    def _add_stand_in(
        self, place: int, value: torch.Tensor, layouts: stand_ins.InputLayouts
    ) -> None:
        if not (_torch.is_plain(value) and can_hold(value)):
            return
        layout = layouts.of(value, self._given[place].varying)
        handle = Handle(value.dtype, value.device, layout, may_vary=True)
        if handle.varies or self._tracer.may_be_read(handle):
            handle.given, self._trace.inputs[place] = place, handle
            tensor = self.stand_ins[place] = self._tracer.give(handle)
            vars(tensor).update(vars(value))
            tensor.requires_grad_(value.requires_grad)

    def _refuse_hidden_read(self) -> None:
        self._failure = self._tracer.refusal("it makes a tensor from a list of tensors")
        raise _Stop

    def _handle(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._failure is not None:
            raise _Stop
        try:
            tracer, traits = self._tracer, traits_of(op, args, kwargs)
            call = Call(op, traits, args, kwargs)
            if traits.role not in _UNLOADED:
                call.args = tracer.load(args, call)
                if kwargs:
                    call.kwargs = {key: tracer.load(each, call) for key, each in kwargs.items()}
            return _HANDLERS[traits.role](tracer, call)
        except Exception as error:
            if self._tracer.is_decomposing:
                raise
            self._failure = error
            raise _Stop from None
