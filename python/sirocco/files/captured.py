"""Describes the variants of a captured function for saving."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import Module

from sirocco.capturing import modules
from sirocco.capturing.captured import Captured
from sirocco.capturing.state import Input, Leaf
from sirocco.capturing.variant import Form, Variant
from sirocco.errors import Error, Unsupported
from sirocco.files.drafts import Contents, Draft, Drafter
from sirocco.files.structures import is_constant

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Stale(Exception):
    """A variant that the function would not use now, whatever its arguments."""


def describe(source: Any) -> Contents:
    captured = modules.captured_call(source)
    if not isinstance(captured, Captured):
        raise TypeError(
            "save takes what sirocco.capture or torch.export.export gives, "
            f"and got a {type(source).__name__}"
        )
    history, variants = captured.history, captured.variants
    if not variants:
        if history.last_break:
            raise Unsupported(f"there is no graph to save: {history.last_break}")
        raise Error(f"{history.name} has no recording to save; call it under torch.no_grad() first")
    contents = _signature(history.function)
    for variant in variants:
        try:
            if variant.numerics != variants[0].numerics:
                raise _Stale("autocast or the default dtype was not as in the last call")
            contents.drafts.append(_draft(variant, contents.parameters))
        except _Stale as reason:
            contents.notes.append(f"left out: a recording for which {reason}")
    if not contents.drafts:
        reasons = "\n".join(contents.notes)
        raise Error(f"{history.name} has changed since it was last called\n{reasons}")
    return contents


def _signature(function: Callable[..., Any]) -> Contents:
    """The names and defaults of the parameters, as far as Python knows them."""
    try:
        found = inspect.signature(function.forward if isinstance(function, Module) else function)
    except ValueError:
        return Contents([], [])
    parameters = found.parameters.values()
    return Contents(
        [],
        [each.name for each in parameters if each.kind in _BY_POSITION],
        {each.name: each.default for each in parameters if is_constant(each.default)},
    )


def _draft(variant: Variant, parameters: list[str]) -> Draft:
    """Adds to `parameters` if the call had more positional arguments."""
    inputs = _present_inputs(variant)
    if stores := variant.effects.stores:
        listed = "\n  ".join(stores)
        raise Unsupported(
            f"a file cannot store to Python's objects, and the call sets:\n  {listed}"
        )
    args, kwargs = variant.guard.describe_arguments()
    parameters += [f"args.{position}" for position in range(len(parameters), len(args))]
    given = [(path.removeprefix("self."), x) for path, x in zip(variant.paths, inputs, strict=True)]
    by_name = dict(zip(parameters, args, strict=False)) | kwargs
    drafter = Drafter(variant.program, given, Input, Leaf)
    return drafter.draft(by_name, variant.effects.describe_result())


def _present_inputs(variant: Variant) -> Sequence[Any]:
    """The weights as they are now, and an example of each argument."""
    examples = {
        position: _example(form)
        for position, form in enumerate(variant.forms)
        if variant.from_arguments[position]
    }
    args, kwargs = variant.guard.describe_arguments(examples.get)
    match = variant.guard.check(args, kwargs)
    if match is None:
        raise _Stale(variant.guard.explain_miss(args, kwargs))
    inputs = match.inputs
    for path, item, form in zip(variant.paths, inputs, variant.forms, strict=True):
        if not form.fits(item):
            raise _Stale(f"{path} had another dtype, device or layout")
    return inputs


def _example(form: Form) -> Any:
    if form.spec is None:
        if issubclass(form.kind, torch.Tensor):
            raise Unsupported("an argument is not a strided tensor")
        return form.kind()
    dtype, device, shape, strides = form.spec
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    return tensor if form.kind is torch.Tensor else form.kind(tensor, requires_grad=False)
