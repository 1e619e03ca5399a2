"""Every use of torch's private names, but for _dispatch.py's, _dynamo.py's and the purity lists'.

The compiler's modules take seconds to load, so each is imported where it is used. The native
module reads `torch`, `LIBRARY`, `dispatch_mode_count`, `find_allocator`, `raise_versions`,
`reinterpret`, `sample_tensor`, `set_dynamo_callback`, `view` and the profiler's three names from
here.
"""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

LIBRARY = torch._C.__file__
OpOverload = torch._ops.OpOverload

_guards: Any = torch._C._dynamo.guards
reinterpret = _guards._reinterpret_tensor
raise_versions = torch._C._increment_version
without_autocast = torch._C._DisableAutocast

PROFILER_STATE = vars(torch.autograd.profiler)
PROFILER_FLAG = "_is_profiler_enabled"
ProfilerRange = torch._C._profiler._RecordFunctionFast

type Ints = tuple[int, ...]
type GraphCompiler = Callable[[torch.fx.GraphModule, Sequence[Any]], Callable[[list[Any]], Any]]


def find_allocator(device: torch.device) -> Callable[[Ints, Ints, torch.dtype], Any]:
    """The private allocators skip the dispatcher, but CUDA's knows only the current device."""
    if device.type == "cpu" or torch.cuda.device_count() == 1:
        allocator: Callable[..., Any] = getattr(_guards, f"_empty_strided_{device.type}")
        return allocator
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


def view(base: torch.Tensor, shape: Ints, strides: Ints, offset: int) -> torch.Tensor:
    return base.as_strided(shape, strides, base.storage_offset() + offset)


def is_strided(tensor: torch.Tensor) -> bool:
    """Whether the elements are just what the strides find in memory."""
    return tensor.layout == torch.strided and not (
        tensor.is_neg()
        or tensor.is_conj()
        or tensor.is_nested
        or tensor.is_quantized
        or tensor._is_zerotensor()
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a real tensor is what it seems."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and is_strided(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
    )


def read_number(tensor: torch.Tensor) -> float:
    """The one element of a real tensor, also while torch is tracing."""
    with torch.utils._python_dispatch._disable_current_modes():
        return tensor.item()


def same_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


# Ops.


def writes_operand(op: OpOverload) -> bool:
    return bool(op._schema.is_mutable)


def parameter_name(op: OpOverload, position: int) -> str:
    return str(op._schema.arguments[position].name)


def scalar_parameters(op: OpOverload) -> list[tuple[int, str]]:
    """The positions and names of those that take any Python number."""
    return [
        (position, each.name)
        for position, each in enumerate(op._schema.arguments)
        if str(each.type) in ("number", "Optional[number]")
    ]


def is_composite(op: OpOverload) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


def is_functionalized_call(target: object) -> bool:
    """Whether this is the higher-order op that runs a mutating custom op on copies."""
    return isinstance(target, torch._ops.HigherOrderOperator) and target.name().startswith(
        "auto_functionalized"
    )


def is_replayed_draw(target: object) -> bool:
    """Whether this is a higher-order op by which a checkpoint draws the same numbers twice."""
    names = ("run_and_save_rng_state", "run_with_rng_state")
    return isinstance(target, torch._ops.HigherOrderOperator) and target.name() in names


def suggest_memory_format(tensor: torch.Tensor) -> torch.memory_format:
    return torch._prims_common.suggest_memory_format(tensor)


def decompositions(names: Iterable[str]) -> dict[Any, Callable[..., Any]]:
    from torch._decomp import get_decompositions

    return get_decompositions([getattr(torch.ops.aten, name) for name in names])


# Symbolic sizes.


def expression(value: int | torch.SymInt | torch.SymFloat) -> Any:
    """A number's sympy expression, after its environment's replacements."""
    return value if isinstance(value, int) else value.node.expr


def hint(value: torch.SymInt) -> int | None:
    example = value.node.hint
    return None if example is None else int(example)


def bounds(value: torch.SymInt) -> tuple[int | None, int | None]:
    """The least and greatest values that Dynamo's guards let through."""
    node: Any = value.node
    known = node.shape_env.bound_sympy(node.expr)
    lower, upper = (int(end) if end.is_Integer else None for end in (known.lower, known.upper))
    return lower, upper


def function_name(expr: Any) -> str:
    """What kind of node a sympy expression is. Most kinds are torch's own classes."""
    return type(expr).__name__.removeprefix("OpaqueUnaryFn_")


# Dynamo and AOTAutograd.


def graph_break(module: torch.fx.GraphModule) -> str | None:
    """Why and where Dynamo ended this graph before the end of its function, if it did."""
    cause = getattr(module, "compile_subgraph_reason", None)
    if cause is None or not cause.graph_break:
        return None
    places = [f" at {frame.filename}:{frame.lineno}" for frame in cause.user_stack[-1:]]
    reason = cause.reason.strip().splitlines()[0]
    if reason.startswith("generic_jump"):
        reason = "it branches on the value of a tensor"
    return f"Dynamo broke the graph{''.join(places)}: {reason}"


def recompile_reason() -> str | None:
    """Which guard failed, if that is why Dynamo is tracing."""
    from torch._dynamo.utils import get_metrics_context

    context = get_metrics_context()
    reason = context._metrics.get("recompile_reason") if context.in_progress() else None
    return str(reason) if reason else None


def traced_name() -> str | None:
    """That of the function that Dynamo is tracing."""
    from torch._dynamo.symbolic_convert import tls

    tracer: Any = getattr(tls, "current_tx", None)
    return str(tracer.f_code.co_qualname) if tracer else None


def is_forward_ad_on() -> bool:
    return bool(forward_ad._current_level >= 0)


def guard_forward_ad() -> bool:
    """Whether forward-mode AD is on. Dynamo guards that only if its graph turns it on."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import GlobalStateSource

    install_guard(GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL))
    return is_forward_ad_on()


def pool_without_parity_guards() -> None:
    """Torch 2.11's floor division of a pool's size asks for the remainder, which Dynamo guards."""
    from torch import _meta_registrations

    vars(_meta_registrations)["div_rtn"] = operator.floordiv


def describe_replayed_draws(module: torch.fx.GraphModule) -> None:
    """Gives the nodes of `is_replayed_draw` the examples that AOTAutograd leaves out."""

    def fixed(state: torch.Tensor) -> torch.Tensor:
        """Its length is a symbol that stands for nothing."""
        return state.new_empty([x if isinstance(x, int) else hint(x) for x in state.shape])

    for node in module.graph.nodes:
        if not is_replayed_draw(node.target):
            continue
        if node.target.name() == "run_and_save_rng_state":
            parts = {user.args[1]: user.meta for user in node.users}
            node.meta.update(parts[1], val=(fixed(parts[0]["val"]), parts[1]["val"]))
            continue
        state = node.args[0].meta
        state["val"] = fixed(state["val"])
        (_, op, *args), kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
        with state["val"].fake_mode:
            node.meta["val"] = op(*args, **kwargs)


def restore_checkpoints(module: torch.fx.GraphModule) -> None:
    """Dynamo's stand-in for `checkpoint` would draw other random numbers when it recomputes."""
    from torch._higher_order_ops.wrap import tag_activation_checkpoint as stand_in
    from torch.utils.checkpoint import checkpoint

    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            for node in each.graph.find_nodes(op="call_function", target=stand_in):
                node.target = checkpoint
                each.recompile()


def is_dynamo_restart(error: Exception) -> bool:
    """Whether `error` is Dynamo's way of asking to trace again."""
    from torch._dynamo.exc import RestartAnalysis

    return isinstance(error, RestartAnalysis)


def is_stand_in(tensor: torch.Tensor) -> bool:
    """Whether this example is a fake tensor that stands for a plain one.

    Under DDP, Dynamo splits a graph, and compiles and first calls each piece with these.
    """
    context = torch._guards.TracingContext.get()
    is_fake = type(tensor) is torch._subclasses.FakeTensor
    return is_fake and context.fakify_first_call and is_strided(tensor)


@dataclass(frozen=True)
class Wrapping:
    """What AOTAutograd does around a forward graph on each call."""

    writes_inputs: bool  # In the graph, or by such a copy.
    copies_to_inputs: bool
    does_nothing: bool  # If this is an inference graph that makes no host call.


def current_wrapping() -> Wrapping:
    """Call this while compiling a forward graph."""
    context = torch._guards.TracingContext.get()
    facts: Any = context.fw_metadata
    writes_inputs = any(each.mutates_data or each.mutates_metadata for each in facts.input_info)
    does_nothing = (
        not writes_inputs
        and facts.num_outputs_aliased == 0
        and facts.num_intermediate_bases == 0
        and facts.grad_enabled_mutation is None
        and not facts.tokens
        and not context.fakify_first_call
    )
    return Wrapping(writes_inputs, bool(facts.mutated_inp_runtime_indices), does_nothing)


def is_buffer(placeholder: torch.fx.Node) -> bool:
    """Whether an input of Dynamo's graph is a module's buffer."""
    argument = placeholder.meta.get("grapharg")
    source = getattr(getattr(argument, "source", None), "base", None)
    return getattr(source, "member", None) == "_buffers"


def decline_saved_tensors() -> None:
    """AOTAutograd offers their memory for the backward graph to reuse, and so bars retain_graph."""
    facts: Any = torch._guards.TracingContext.get().fw_metadata
    facts.bw_donated_idxs = []


def first_saved_output() -> int:
    """The forward graph's outputs from this one on are only for the backward graph."""
    facts: Any = torch._guards.TracingContext.get().fw_metadata
    return int(facts.num_forward)


def is_compiled_autograd_on() -> bool:
    """It runs its own copy of a backward graph."""
    from torch._dynamo import compiled_autograd, config

    return bool(config.compiled_autograd or compiled_autograd.compiled_autograd_enabled)


def is_known_contiguous(example: torch.Tensor) -> bool:
    """This adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    stride = 1
    for size, actual in zip(example.shape[::-1], example.stride()[::-1], strict=True):
        if not statically_known_true(actual == stride):
            return False
        stride = stride * size
    return True


def aot_autograd(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    table: dict[Any, Callable[..., Any]],
    inference: GraphCompiler,
    forward: GraphCompiler,
    backward: GraphCompiler,
) -> Callable[..., Any]:
    """Traces `module` to ATen graphs. What the compilers give takes a list, and empties it."""
    from torch._dynamo import config, disable
    from torch._dynamo.utils import counters
    from torch._functorch import config as aot_config
    from torch._functorch.aot_autograd import aot_module_simplified

    def boxed(compiler: GraphCompiler, outside_dynamo: bool = False) -> Any:
        @functools.wraps(compiler)
        def compile_boxed(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
            run: Any = compiler(graph, inputs)
            run = disable(run) if outside_dynamo else run
            run._boxed_call = True
            return run

        # The backward pass may start inside a function that Dynamo is watching.
        return disable(compile_boxed) if outside_dynamo else compile_boxed

    # In torch 2.11 and earlier, "FX is tracing" is true of all threads at once, and makes compiled
    # functions raise on the other threads. In 2.10 they can only be told to run in eager meanwhile.
    threads = {"force_compile_during_fx_trace": True}
    if not hasattr(config, "force_compile_during_fx_trace"):
        threads = {"error_on_nested_fx_trace": False}
    # The other way to draw twice on a GPU has generators of its own, and so leaves eager's stream.
    with (
        config.patch(threads),
        aot_config.patch(graphsafe_rng_functionalization=False),
    ):
        compiled = aot_module_simplified(
            module,
            example_inputs,
            fw_compiler=boxed(forward),
            bw_compiler=boxed(backward, outside_dynamo=True),
            inference_compiler=boxed(inference),
            decompositions=table,
            keep_inference_input_mutations=True,
        )
    counters["aot_autograd"]["total"] += 1  # How DDP learns that AOTAutograd ran.
    return compiled


# Capture's guards on torch's own state.

set_dynamo_callback = torch._C._dynamo.eval_frame.set_eval_frame
dispatch_mode_count = torch._C._len_torch_dispatch_stack


class Mode(NamedTuple):
    """A setting of torch's that a recording relies on."""

    getter: Callable[[], object]
    value: object
    explain: Callable[[], str]


def current_modes() -> tuple[Mode, ...]:
    def mode(name: str, getter: Callable[[], object]) -> Mode:
        return Mode(getter, getter(), lambda: f"{name} changed")

    state = _guards.GlobalStateGuard()
    modes = [
        Mode(state.check, True, lambda: f"torch's {state.reason().strip()} changed"),
        mode("the stack of dispatch modes", dispatch_mode_count),
        mode("the stack of function modes", torch._C._len_torch_function_stack),
        mode("forward-mode AD", functools.partial(getattr, forward_ad, "_current_level")),
    ]
    if torch._C._len_torch_function_stack():
        modes.append(mode("the default device", _default_devices))
    if torch.cuda.is_initialized():
        modes.append(mode("the current CUDA device", torch._C._cuda_getDevice))
    return tuple(modes)


def modes_of(ops: Iterable[Any]) -> tuple[Mode, ...]:
    """The settings that torch's own guard leaves out, and that some of these ops follow."""
    if not any(isinstance(op, OpOverload) and "convolution" in op.name() for op in ops):
        return ()
    getter = functools.partial(torch._C._get_fp32_precision_getter, "cuda", "conv")
    return (Mode(getter, getter(), lambda: "cuDNN's TF32 setting changed"),)


def _default_devices() -> list[torch.device | None]:
    """What each function mode sets as the default device, or None if it does something else."""
    from torch.utils._device import DeviceContext

    stack = torch.overrides._get_current_function_mode_stack()
    return [each.device if type(each) is DeviceContext else None for each in stack]


def obstacle_to_recording() -> str | None:
    """What else is watching or changing this thread's ops."""
    if dispatch_mode_count():
        return "a dispatch mode is on"
    if torch._C._len_torch_function_stack() and None in _default_devices():
        return "a function mode is on"
    if torch._C._are_functorch_transforms_active():
        return "it is inside a transform of torch.func"
    if is_forward_ad_on():
        return "forward-mode AD is on"
    return "torch.jit is tracing" if torch._C._is_tracing() else None


def is_in_capture() -> bool:
    """Whether this thread is recording a captured function."""
    # Torch's own helper for this is Python, which the recording would see.
    stack = map(torch._C._get_dispatch_stack_at, range(dispatch_mode_count()))
    return any(type(each).__module__.startswith("sirocco.") for each in stack)


def tensor_check(tensors: Sequence[tuple[torch.Tensor, Collection[int]]]) -> Callable[..., bool]:
    """Gives a test of whether tensors are like these, but for the axes beside each.

    It covers type, dtype, device, dispatch keys, `requires_grad`, sizes and strides.
    """

    def fixed(values: Iterable[int], free: Collection[int]) -> list[int | None]:
        return [None if axis in free else value for axis, value in enumerate(values)]

    guards = _guards.TensorGuards(
        *(tensor for tensor, _ in tensors),
        dynamic_dims_sizes=[fixed(tensor.shape, free) for tensor, free in tensors],
        dynamic_dims_strides=[fixed(tensor.stride(), free) for tensor, free in tensors],
    )
    check: Callable[..., bool] = guards.check
    return check


def is_self_contained(tensor: torch.Tensor) -> bool:
    """Whether it is in memory, with no base, and so few axes that their sizes lie inline."""
    in_memory = tensor.device.type in ("cpu", "cuda")
    return in_memory and is_plain(tensor) and tensor.dim() <= 5 and not tensor._is_view()


def sample_tensor() -> tuple[torch.Tensor, int, int, Callable[[], object]]:
    """A tensor, its TensorImpl's and StorageImpl's addresses, and a maker of its AutogradMeta."""
    with (
        torch.inference_mode(False),
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
    ):
        tensor = torch.empty(1, dtype=torch.float32, device="cpu")
        return tensor, tensor._cdata, tensor.untyped_storage()._cdata, tensor.requires_grad_


def explain_tensors(check: Any, tensors: Sequence[Any], names: list[str]) -> str:
    try:
        return str(inspect.unwrap(check).__self__.check_verbose(*tensors, tensor_check_names=names))
    except RuntimeError as error:
        return str(error)


def uncompiled_call(module: torch.nn.Module) -> Callable[..., Any]:
    """What `module(...)` runs, hooks included, unless something has taken its place."""
    return module._call_impl


def replicate(module: Any) -> torch.nn.Module:
    replica: torch.nn.Module = module._replicate_for_data_parallel()
    return replica


# Programs of torch.export's.


@functools.cache
def composite_decompositions() -> dict[Any, Callable[..., Any]]:
    """Those of the ops that AOTAutograd takes apart unasked, and torch.export keeps whole."""
    table: Any = torch.export.default_decompositions()
    return {op: function for op, function in table.materialize().items() if is_composite(op)}


def _examples(program: Any) -> list[Any]:
    return [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]


def _shape_env(program: Any) -> Any:
    for example in _examples(program):
        for size in example.shape if isinstance(example, torch.Tensor) else [example]:
            if isinstance(size, torch.SymInt):
                return size.node.shape_env
    return None


def export_arguments(program: Any, leaves: Sequence[Any]) -> tuple[list[str], dict[str, Any]]:
    """The names of the positional arguments, and all the arguments by name."""
    args, kwargs = torch.utils._pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    known = program.module_call_graph[0].signature.forward_arg_names or []
    names = [known[i] if i < len(known) else f"args.{i}" for i in range(len(args))]
    return names, dict(zip(names, args, strict=True)) | kwargs


def export_result(program: Any, leaves: Sequence[Any]) -> Any:
    return torch.utils._pytree.tree_unflatten(leaves, program.call_spec.out_spec)


def restore_export_guards(program: Any) -> None:
    """A program from `torch.export.load` has its guards only as the text that its module runs."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    env = _shape_env(program)
    if env is None or env.guards:
        return
    kinds = [spec.kind.name for spec in program.graph_signature.input_specs]
    passed = [x for x, kind in zip(_examples(program), kinds, strict=True) if kind == "USER_INPUT"]
    names, by_name = export_arguments(program, passed)
    known = {"args": [by_name[name] for name in names], "kwargs": by_name, "flat_args": passed}
    for code in program._guards_code:
        bool(eval(code, SYMPY_INTERP | {"L": known | by_name, "inf": float("inf")}))


@contextlib.contextmanager
def export_sizes(program: Any) -> Iterator[list[torch.SymBool]]:
    """Gives the sizes the ranges that the program accepts, and yields its other conditions.

    Torch traces as if a size were at least 2, and then lets 1 through.
    """
    from torch.utils._sympy.value_ranges import ValueRanges

    env = _shape_env(program)
    if env is None:
        yield []
        return
    guards = [env.replace(guard.expr) for guard in env.guards]
    unproved = [expr for expr in guards if not env.bound_sympy(expr).lower]
    traced = dict(env.var_to_range)
    for symbol, known in traced.items():
        known &= program.range_constraints.get(symbol, known)
        env.var_to_range[symbol] = ValueRanges(1, known.upper) if known.lower == 2 else known
    try:
        yield [env.create_symboolnode(expr) for expr in unproved]
    finally:
        env.var_to_range.update(traced)


def split_condition(condition: torch.SymBool) -> tuple[str, list[Any]]:
    """A relation such as "<=" and its two integers, or "And" or "Or" and their conditions."""
    node: Any = condition.node
    expr, env = node.expr, node.shape_env
    if expr.is_Relational and all(each.is_integer for each in expr.args):
        return expr.rel_op, [env.create_symintnode(each, hint=None) for each in expr.args]
    kind = function_name(expr)
    parts = expr.args if kind in ("And", "Or") else ()
    return kind, [env.create_symboolnode(each) for each in parts]
