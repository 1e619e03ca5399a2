"""The torch.compile backend: Dynamo traces, AOTAutograd gives ATen graphs, Sirocco compiles."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from sirocco import (
    _dynamo,
    _native,
    _torch,
    aten,
    dynamo_graph,
    freezing,
    fx_pieces,
    profiling,
    runtime,
    saved_images,
)
from sirocco.aot_repairs import Tracing
from sirocco.capturing.effects import overlap_groups
from sirocco.errors import FallbackWarning, Refused, Unsupported
from sirocco.explanation import note_break
from sirocco.forking import forks_held_back
from sirocco.fx_graph import compile_fx, op_of, run_unguarded
from sirocco.options import Options, parse_options
from sirocco.repeated_traces import compile_once

type Function = Callable[..., Any]
type BoxedFunction = Callable[[list[Any]], Any]

_UNFOLD_INVERSE = torch.ops.aten.unfold_backward.default

# torch.compile imports this module before it traces.
_torch.pool_without_parity_guards()
_dynamo.check_guards_on_every_call()
# The wait has an end, since the thread that traces may be waiting for the one that forks.
_dynamo.make_forks_wait_for_dynamo(seconds=120)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
    name: str | None = None,
) -> Function:
    """What `torch.compile(..., backend="sirocco")` calls for each graph that Dynamo traces."""
    settings = parse_options(mode, options)
    if runtime.core.disabled:
        return _in_eager(module, "SIROCCO_DISABLE is set")
    name = name or _torch.traced_name() or "graph"
    make = functools.partial(_compile, module, example_inputs, name, settings)
    return compile_once(module, settings, make)


def _compile(
    module: GraphModule, example_inputs: Sequence[Any], name: str, settings: Options
) -> Function:
    if profiling.is_on() and (reason := _torch.recompile_reason()):
        profiling.instant("guard miss", name, reason=reason)
    try:
        with profiling.span("recording", name):
            return _Compilation(module, name, settings).compile(example_inputs)
    except Exception as error:
        if settings.strict or _torch.is_dynamo_restart(error):
            raise
        return _fall_back(module, error)


class _Compilation:
    """One of Dynamo's graphs on its way through AOTAutograd."""

    def __init__(self, module: GraphModule, name: str, options: Options) -> None:
        self._module = module
        self._name = name
        self._options = options
        self._break = _torch.graph_break(module)
        self._tracing = Tracing(is_inference=not torch.is_grad_enabled())
        self._copies_to_inputs = False
        self._weights: list[int] = []  # The places of the inputs that stay fixed.
        self._program: _native.Program | None = None  # Of the forward graph, if it is whole.
        self._bare: _native.Program | None = None
        self._saved_images: list[int] = []  # The forward graph fills it for the backward one.

    def compile(self, example_inputs: Sequence[Any]) -> Function:
        if self._break and self._options.strict:
            raise Unsupported(self._break)
        if _torch.guard_forward_ad():
            raise Unsupported("forward-mode AD is on, and a compiled graph would drop its tangents")
        # Dynamo guards the kind of each tensor, so once is enough.
        for example in example_inputs:
            if isinstance(example, list | tuple | dict):
                raise Unsupported("an input is a container")
            if isinstance(example, torch.Tensor) and not (
                _torch.is_plain(example) or _torch.is_stand_in(example)
            ):
                raise Unsupported("an input is a subclass, or is not a plain strided tensor")
        dynamo_graph.refuse_what_eager_rejects(self._module)
        dynamo_graph.remove_idle_dropouts(self._module)
        if self._options.freeze:
            self._weights = freezing.find_weights(self._module, example_inputs)
        wrapped = _torch.aot_autograd(
            self._module,
            example_inputs,
            self._tracing.decompositions,
            inference=functools.partial(self._forward, argument_count=len(example_inputs)),
            forward=self._forward,
            backward=functools.partial(
                _backward, f"{self._name}_backward", self._options, self._saved_images
            ),
        )
        if self._break:
            runtime.count_break()
        function = self._bare or _cover_overlap(wrapped, self._module, self._copies_to_inputs)
        if self._program is None:
            return function
        return freezing.watching_weights(function, self._weights, self._program)

    def _forward(
        self, graph: GraphModule, inputs: Sequence[Any], argument_count: int | None = None
    ) -> BoxedFunction:
        """`argument_count` is that of Dynamo's graph, and is given for inference only."""
        if self._tracing.draws > sum(
            op_of(node) in aten.random_ops() for node in graph.graph.nodes
        ):
            raise Unsupported(
                "AOTAutograd dropped a random op as unused, which would change the random stream"
            )
        if graph.graph.find_nodes(op="call_function", target=_UNFOLD_INVERSE):
            raise Unsupported(
                "AOTAutograd turns a write through unfold into one that spoils the rest of its base"
            )
        if argument_count is not None:
            _refuse_results_seen_as_two(graph)
        for mode in _torch.modes_of(map(op_of, graph.graph.nodes)):
            _dynamo.guard_mode(mode)
        _torch.decline_saved_tensors()
        wrapping = _torch.current_wrapping()
        if fx_pieces.depends_on_data(graph) and not self._options.strict:
            self._copies_to_inputs = wrapping.writes_inputs
            return _boxed(fx_pieces.compile_in_pieces(graph, self._name, self._options))
        if len(inputs) != argument_count or wrapping.copies_to_inputs:
            self._weights = []  # It trains, or the graph does not show which inputs change.
        if argument_count is None:
            self._saved_images[:] = saved_images.save_channels_last(graph)
        program, makes_host_calls = compile_fx(graph, self._name, self._options, self._weights)
        self._program = program
        program.notes = self._break
        self._copies_to_inputs = wrapping.copies_to_inputs
        if wrapping.does_nothing and not makes_host_calls and len(inputs) == argument_count:
            self._bare = program
        return _boxed(program.run)


def _refuse_results_seen_as_two(graph: GraphModule) -> None:
    """A view as another dtype is made of a copy, and so would not share memory with its base."""
    kinds: dict[torch.UntypedStorage, object] = {}
    for node in graph.graph.output_node().all_input_nodes:
        result = node.meta.get("val")
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            kind = result.dtype, result.is_neg()
            if kinds.setdefault(result.untyped_storage(), kind) != kind:
                raise Unsupported("two results view one memory as different dtypes")


@forks_held_back()
def _backward(
    name: str, options: Options, saved: list[int], graph: GraphModule, inputs: Sequence[Any]
) -> BoxedFunction:
    images = saved_images.load_channels_last(graph, saved)
    try:
        if fx_pieces.depends_on_data(graph):
            compiled = fx_pieces.compile_in_pieces(graph, name, options)
        else:
            compiled = _compile_backward(graph, name, options)
    except Exception as error:
        if options.strict:
            raise
        eager = _fall_back(graph, error)
        return _boxed(lambda arguments: eager(*arguments))
    # Nothing guards the gradients that come in.
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    gradients = [place for place, each in enumerate(names) if each.startswith("tangents")]
    on_odd_gradients = _in_eager(graph, "a gradient is not a plain strided tensor")

    def run(arguments: list[Any]) -> Any:
        if not all(_torch.is_plain(arguments[place]) for place in gradients):
            return on_odd_gradients(*arguments)
        for place in images:  # A hook that offloads them may bring them back row-major.
            arguments[place] = arguments[place].contiguous(memory_format=torch.channels_last)
        return compiled(arguments)

    return _boxed(run)


def _compile_backward(graph: GraphModule, name: str, options: Options) -> BoxedFunction:
    program, _ = compile_fx(graph, name, options)
    if options.strict:
        return program.run
    eager = _in_eager(graph, "a hook changed the layout of a saved tensor")
    return functools.partial(run_unguarded, program, eager)


def _boxed(function: BoxedFunction) -> BoxedFunction:
    def run(arguments: list[Any]) -> Any:
        results = function(arguments)
        arguments.clear()
        return results

    return run


def _cover_overlap(compiled: Function, module: GraphModule, check_first: bool) -> Function:
    """AOTAutograd's graphs are wrong once a written input overlaps another, and it never checks.

    The core refuses such a call if the write is in its graph. Otherwise the check must come first.
    """
    eager = _in_eager(module, "an input that the graph writes overlaps another")

    def run(*arguments: Any) -> Any:
        if check_first and overlap_groups(arguments):
            return eager(*arguments)
        try:
            return compiled(*arguments)
        except Refused:
            if not overlap_groups(arguments):
                raise
        return eager(*arguments)

    return run


def _fall_back(module: GraphModule, error: Exception) -> Function:
    reason = str(error)
    if not isinstance(error, Unsupported):
        reason = f"the compiler failed: {type(error).__name__}: {reason}"
    warnings.warn(f"Sirocco runs a graph in eager PyTorch: {reason}", FallbackWarning, stacklevel=1)
    runtime.count_break()
    return _in_eager(module, reason)


def _in_eager(module: GraphModule, reason: str) -> Function:
    _torch.restore_checkpoints(module)

    def run(*arguments: Any) -> Any:
        note_break(reason)
        return module.forward(*arguments)

    return run
