"""Traces the ops that view a tensor or write to it.

Most views need no step, since each is just a layout over the storage of its root.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from sirocco import _dispatch, _torch
from sirocco.capturing import probes, stand_ins
from sirocco.capturing.numbers import pinned
from sirocco.capturing.stand_ins import StandIn
from sirocco.capturing.tape import tensors_in
from sirocco.capturing.trace import Handle, handles_in, transform
from sirocco.capturing.tracer import Call, Tracer, fixed
from sirocco.forms import Layout, current
from sirocco.graph import DTYPES, Spec

_ATEN = torch.ops.aten
_LAZY = (_ATEN._conj.default, _ATEN._neg_view.default)  # They set a bit, and change no memory.
_CONVERSIONS = {
    _ATEN.view_as_complex.default: torch.dtype.to_complex,
    _ATEN.view_as_real.default: torch.dtype.to_real,
}


def view(tracer: Tracer, call: Call) -> Any:
    if call.varies:
        return _view_of_varying(tracer, call)
    base, tensors = (
        call.args[0],
        _dispatch.run_as_eager(call.op, call.given_args, call.given_kwargs),
    )
    is_plain = _keeps_elements(call)

    def adopt(tensor: torch.Tensor) -> Handle:
        handle = Handle.of(tensor, base.owner)
        handle.is_strided = is_plain or _torch.is_strided(tensor)
        tracer.adopt(tensor, handle)
        return handle

    results = transform(tensors, adopt)
    if not is_plain or (type(results) is Handle and results.dtype != base.dtype):
        _leave_to_host(tracer, base, results)
        tracer.record(call, results)
        return tensors
    if call.op is _ATEN.as_strided.default:
        _note_view(tracer, call, results)
    is_read = any(map(tracer.may_be_read, handles_in(results)))
    return _give_views(tracer, call, results) if is_read else tensors


def _view_of_varying(tracer: Tracer, call: Call) -> Any:
    base, results = call.args[0], _varying_views(call)
    handles = handles_in(results)
    tensors = _give_views(tracer, call, results)
    is_complex = base.dtype.is_complex or call.op in _CONVERSIONS
    if is_complex and base.is_strided and call.op not in _LAZY:
        _leave_to_host(tracer, base, results)
        tracer.record(call, results)
    else:
        for handle in handles:
            _note_view(tracer, call, handle)
    return tensors


def restride(tracer: Tracer, call: Call) -> Any:
    tensor, base, name = call.given_args[0], call.args[0], call.traits.name
    if base.given is not None:
        raise tracer.refusal(f"{name}: it changes the shape or strides of an input")
    if "resize" in name:
        call.pin()
        after = Handle.of(probes.run_without_data(call.op, call.args, call.kwargs))
        if after.description != base.description:
            _resize(tracer, call, tensor, Spec(base.dtype, base.device, after.shape, after.strides))
        return tensor
    if type(tensor) is StandIn:
        handle = _varying_views(call)
    else:
        handle = Handle.of(_dispatch.run_as_eager(call.op, *call.with_numbers(pinned)), base.owner)
    if _keeps_elements(call) or call.traits.functional is None:
        _note_view(tracer, call, handle)
    else:
        handle.is_strided = base.is_strided
        _leave_to_host(tracer, base, handle)
        tracer.record_op(call.traits.functional, call.args, handle, name)
    return tracer.adopt(tensor, handle)


def _leave_to_host(tracer: Tracer, base: Handle, views: Any) -> None:
    """The graph cannot have these views. The host makes them, perhaps of a copy."""
    aliases = tracer.trace.aliases
    for handle in handles_in(views):
        aliases[handle], handle.root = aliases.get(base.owner, base.owner), None


def _keeps_elements(call: Call) -> bool:
    base: Handle = call.args[0]
    return base.dtype in DTYPES and base.is_strided and call.op not in _LAZY


def _give_views(tracer: Tracer, call: Call, results: Any) -> Any:
    tensors = tracer.give(results)
    if call.given_args[0].requires_grad and call.op is not _ATEN.detach.default:
        for each in tensors_in((tensors,)):
            each.requires_grad_()
    return tensors


def _note_view(tracer: Tracer, call: Call, handle: Handle) -> None:
    name = call.traits.name
    if handle.dtype != call.args[0].dtype or not _keeps_elements(call):
        raise tracer.refusal(f"{name}: Sirocco does not have this view of this tensor")
    if "as_strided" in name:
        tracer.record_op(_ATEN.as_strided.default, [*call.args, *call.kwargs.values()], handle)


def _varying_views(call: Call) -> Any:
    base = call.args[0]
    usual = _CONVERSIONS[call.op](base.dtype) if call.op in _CONVERSIONS else base.dtype

    def make(layout: Layout, dtype: torch.dtype = usual) -> Handle:
        layout = layout._replace(shape=stand_ins.without_empty_axes(layout.shape))
        return Handle(dtype, base.device, layout, base.owner, may_vary=True)

    if (layouts := call.apply_size_rule()) is not None:
        return list(map(make, layouts)) if type(layouts) is list else make(layouts)

    def move(example: torch.Tensor) -> Handle:
        start = base.start + (example.storage_offset() - current(base.start))
        return make(Layout(tuple(example.shape), example.stride(), start), example.dtype)

    call.pin()
    return transform(probes.run_without_data(call.op, call.args, call.kwargs), move)


def write(tracer: Tracer, call: Call) -> Any:
    traits, entry = call.traits, tracer.entry(call)
    tensors = traits.targets(call.given_args, call.given_kwargs)
    for tensor, spec in zip(tensors, entry.targets, strict=True):
        if tracer.load(tensor, call).now().shape != spec.shape:
            call.pin()
            _resize(tracer, call, tensor, spec)
            call.kwargs = {key: tracer.load(each, call) for key, each in call.given_kwargs.items()}
    targets = traits.targets(call.args, call.kwargs)
    if call.varies:
        _guard_overlap_checks(targets, call.operands)
    if traits.functional is not None and len(targets) == 1:
        parts = tracer.decompose(call, traits.functional)
        if parts is not NotImplemented:
            source = tracer.load(parts, call)
            if source.shape != targets[0].shape:
                raise tracer.refusal(f"{traits.name}: its decomposition has another shape")
            tracer.record_op(_ATEN.copy_.default, [targets[0], source], None, traits.name)
            return tracer.give(entry.results, tensors)
    tracer.check_custom(call)
    results = entry.results
    if handles_in(fixed(results)):
        results = tracer.results(call, results)
    elif call.varies and not _fits(call, targets):
        call.pin()
    tracer.record(call, results, _dtypes(tracer, call, targets))
    return tracer.give(results, tensors)


def _guard_overlap_checks(targets: Sequence[Handle], operands: Sequence[Handle]) -> None:
    """Whether eager refuses a write as overlapping can hang on which sizes are 1."""
    written = {each.owner: each for each in targets}
    for operand in operands:
        if (target := written.get(operand.owner, operand)) is not operand:
            stand_ins.guard_ones((*target.shape, *operand.shape))


def _fits(call: Call, targets: Sequence[Handle]) -> bool:
    """Guards that what the op computes has the shapes of its targets, if a rule can tell."""
    rule = call.traits.size_rule
    if rule is None:
        return False
    shapes = rule(*call.args, **call.traits.without_outs(call.kwargs))
    shapes = shapes if type(shapes) is list else [shapes] * len(targets)
    return bool(shapes == [each.shape for each in targets])


def _dtypes(tracer: Tracer, call: Call, targets: Sequence[Handle]) -> list[torch.dtype]:
    """`x += y` is computed as `x + y` is, and only then rounded to the dtype of `x`."""
    traits, op = call.traits, call.traits.functional
    if op is not None and torch.Tag.pointwise in op.tags and len(targets) == 1:
        if traits.outs or "logical" in traits.name or len({x.dtype for x in call.operands}) > 1:
            return [tracer.probes.dtype(op, call.args, traits.without_outs(call.kwargs))]
    elif traits.is_for_each:
        lists = [each for each in call.args if type(each) is list and handles_in(each)]
        return [
            functools.reduce(torch.promote_types, (each.dtype for each in operands))
            for operands in zip(*lists, strict=True)
        ]
    return [each.dtype for each in targets]


def _resize(tracer: Tracer, call: Call, tensor: torch.Tensor, spec: Spec) -> None:
    handle = tracer.load(tensor, call)
    if handle.given is not None or handle.root is not None or 0 not in handle.now().shape:
        raise tracer.refusal(f"{call.traits.name}: it resizes a tensor")
    fresh = fixed(spec)
    tracer.record_op(_ATEN.empty.memory_format, [fresh.shape], fresh, call.traits.name)
    if type(tensor) is not StandIn:
        tensor.resize_(fresh.shape).as_strided_(fresh.shape, fresh.strides)
    tracer.adopt(tensor, fresh)
