"""Describes a program of torch.export's for saving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from sirocco import _native, _torch, aten
from sirocco.errors import Unsupported
from sirocco.files.drafts import Contents, Drafter
from sirocco.fx_graph import record_fx
from sirocco.graph import Size
from sirocco.options import Options
from sirocco.recorder import Recorder

_PROBLEM = "the program was exported for other sizes"


@dataclass(frozen=True)
class _Input:
    position: int


@dataclass(frozen=True)
class _Result:
    position: int


def describe(source: ExportedProgram) -> Contents:
    _torch.restore_export_guards(source)
    program = source.run_decompositions(_torch.composite_decompositions() | aten.decompositions())
    signature = program.graph_signature
    held = {**program.state_dict, **program.constants}
    given: list[tuple[str, Any]] = []
    passed: list[Any] = []
    for position, spec in enumerate(signature.input_specs):
        if spec.kind is InputKind.USER_INPUT:
            is_constant = isinstance(spec.arg, ConstantArgument)
            passed.append(spec.arg.value if is_constant else _Input(position))
            given.append((spec.arg.name, None))
        else:
            given.append((str(spec.target), _weight(str(spec.target), held.get(str(spec.target)))))
    compiled, result_count = _compile(program)
    positional, by_name = _torch.export_arguments(program, passed)
    result = _torch.export_result(program, [_Result(each) for each in range(result_count)])
    draft = Drafter(compiled, given, _Input, _Result).draft(by_name, result)
    return Contents([draft], positional)


def _weight(name: str, value: Any) -> torch.Tensor:
    if not (isinstance(value, torch.Tensor) and _torch.is_plain(value)) or value.is_meta:
        raise Unsupported(f"the program holds {name}, which is not a plain tensor with values")
    return value


def _compile(program: ExportedProgram) -> tuple[_native.Program, int]:
    """Gives a program that takes the graph's inputs, and its number of results."""
    module = program.graph_module
    asserted = []
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_scalar.default
    ):
        asserted.append(node.args[0].meta["val"] if hasattr(node.args[0], "meta") else True)
        module.graph.erase_node(node)
    with _torch.export_sizes(program) as guards:
        recorder, outputs = record_fx(module, "exported", Options())
        recorder.graph.builder.set_origin("", "", "", 0)
        for condition in (*guards, *asserted):
            _require(recorder, condition)
        results = list(_write_back(program, recorder, outputs))
        return recorder.finish(results), len(results)


def _write_back(
    program: ExportedProgram, recorder: Recorder, outputs: Sequence[Any]
) -> Iterator[Any]:
    """Records the writes to buffers and arguments, and gives the other outputs."""
    signature = program.graph_signature
    targets = {
        (spec.kind is InputKind.USER_INPUT, spec.target or spec.arg.name): value
        for spec, value in zip(signature.input_specs, recorder.inputs, strict=True)
    }
    for spec, output in zip(signature.output_specs, outputs, strict=True):
        if spec.kind is OutputKind.USER_OUTPUT:
            yield output
        elif spec.kind.name.endswith("MUTATION"):
            target = targets[spec.kind is OutputKind.USER_INPUT_MUTATION, str(spec.target)]
            recorder.graph.call("copy_", target, output.cast(target.dtype))
        else:
            raise Unsupported(f"the program has an output of the kind {spec.kind.name}")


def _require(recorder: Recorder, condition: bool | torch.SymBool) -> None:
    if isinstance(condition, bool):
        return
    kind, parts = _torch.split_condition(condition)
    if kind == "And":
        for part in parts:
            _require(recorder, part)
    elif kind == "Or":
        recorder.graph.call("require", "equal", _shortfall(recorder, condition), 0, _PROBLEM)
    else:
        recorder.graph.call("require", *_relation(recorder, condition), _PROBLEM)


def _relation(recorder: Recorder, condition: torch.SymBool) -> tuple[str, Size, Size]:
    kind, parts = _torch.split_condition(condition)
    if kind not in ("==", "!=", "<=", "<", ">=", ">"):
        raise Unsupported(f"the program relies on {condition}, which a file cannot check")
    a, b = map(recorder.number, parts[::-1] if ">" in kind else parts)
    relation = {"==": "equal", "!=": "differs"}.get(kind, "at_most")
    return relation, a + int("=" not in kind), b


def _shortfall(recorder: Recorder, condition: torch.SymBool) -> Size:
    """Is 0 where the condition holds, and positive elsewhere."""
    builder = recorder.graph.builder
    kind, parts = _torch.split_condition(condition)
    if kind in ("And", "Or"):
        total, *others = (_shortfall(recorder, part) for part in parts)
        for other in others:
            total = builder.max(total, other) if kind == "And" else builder.min(total, other)
        return total
    relation, a, b = _relation(recorder, condition)
    distance = builder.max(a - b, 0 if relation == "at_most" else b - a)
    return builder.max(1 - distance, 0) if relation == "differs" else distance
