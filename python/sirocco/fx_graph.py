"""Records the ATen graphs that AOTAutograd makes."""

import functools
import operator
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from sirocco import _native, _torch, aten
from sirocco.aot_repairs import KEEP
from sirocco.checking import new_recorder
from sirocco.errors import Unsupported
from sirocco.graph import Origin
from sirocco.options import Options
from sirocco.recorder import Recorder

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_MODULE_KEY = re.compile(r"""\._modules\[['"]([^'"]+)['"]\]""")
_ROOT_MODULE = re.compile(r"^[LG]\[[^\]]*\]\.?")


def compile_fx(
    module: torch.fx.GraphModule, name: str, options: Options, weights: Iterable[int] = ()
) -> tuple[_native.Program, bool]:
    """Gives the program, and whether it makes host calls. `weights` are the fixed inputs."""
    recorder, results = record_fx(module, name, options, weights)
    return recorder.finish(results), recorder.makes_host_calls


def run_unguarded(
    program: _native.Program, otherwise: Callable[..., Any], arguments: Sequence[Any]
) -> Any:
    """Arguments that do not fit go to `otherwise`. A call that fails midway is not made again."""
    if program.checker and (checked := program.checker(arguments)) is not None:
        return checked
    results = program.try_run(arguments)
    return otherwise(*arguments) if isinstance(results, str) else results


def record_fx(
    module: torch.fx.GraphModule, name: str, options: Options, weights: Iterable[int] = ()
) -> tuple[Recorder, Any]:
    """Gives the recorder, and what stands for each of the graph's outputs."""
    _torch.describe_replayed_draws(module)
    graph = module.graph
    placeholders = graph.find_nodes(op="placeholder")
    recorder = new_recorder(name, [(node.name, _example(node)) for node in placeholders], options)
    values: dict[Node, Any] = dict(zip(placeholders, recorder.inputs, strict=True))
    for place in weights:
        recorder.fix(recorder.inputs[place])

    def load(node: Node) -> Any:
        # Arithmetic on sizes is not recorded: the example says what it comes to.
        return values[node] if node in values else recorder.number(node.meta["val"])

    for node in graph.nodes:
        if node.op == "get_attr":
            values[node] = recorder.constant(node.name, operator.attrgetter(node.target)(module))
        elif node.target is operator.getitem:
            values[node] = load(node.args[0])[node.args[1]]
        elif node.op == "call_function":
            origin = origin_of(node)
            try:
                if node.meta.get("unbacked_bindings"):
                    raise Unsupported("it gives a size or number that depends on data")
                example = node.meta.get("val")
                if not isinstance(example, _NUMBERS):
                    args, kwargs = map_arg((node.args, node.kwargs), load)
                    values[node] = recorder.apply(
                        node.target, args, kwargs, example, _used(node), origin, _is_idle_draw(node)
                    )
            except Unsupported as error:
                raise Unsupported(f"{origin}: {error}") from error
            if node.target is torch.ops.aten.lift_fresh_copy.default:
                source: Any = node.args[0]
                if source.op == "get_attr":
                    recorder.note_literal(values[node], getattr(module, source.target))
    return recorder, map_arg(graph.output_node().args[0], load)


def _example(placeholder: Node) -> Any:
    """None for an input that the graph should not look into."""
    for user in placeholder.users:
        for position, operand in enumerate(user.args):
            if operand is placeholder and aten.is_attention_state(user.target, position):
                return None
    return placeholder.meta.get("val")


def _used(node: Node) -> set[Any]:
    return {user.args[1] for user in node.users if user.target is operator.getitem}


def _is_idle_draw(node: Node) -> bool:
    return node.target in aten.random_ops() and all(user.target is KEEP for user in node.users)


def op_of(node: Node) -> Any:
    """What a node runs. A checkpoint's random op is an operand of the op that replays it."""
    if not _torch.is_replayed_draw(node.target):
        return node.target
    return next(each for each in node.args if isinstance(each, _torch.OpOverload))


def origin_of(node: Node) -> Origin:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    layer = _layer(next(reversed(modules.values()))[0]) if modules else ""
    # The parts of a decomposed op go by the name of the whole.
    whole = node.meta.get("original_aten")
    op = whole if isinstance(whole, _torch.OpOverload) else op_of(node)
    return Origin(_op_name(op), layer, *_user_line(node.meta.get("stack_trace") or ""))


@functools.lru_cache(maxsize=1024)
def _op_name(op: Any) -> str:
    return str(getattr(op, "overloadpacket", op))


@functools.lru_cache(maxsize=1024)
def _layer(source: str) -> str:
    return _ROOT_MODULE.sub("", _MODULE_KEY.sub(r".\1", source))


@functools.lru_cache(maxsize=1024)
def _user_line(stack_trace: str) -> tuple[str, int]:
    """The innermost frame that is not torch's own, if there is one."""
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)]
    file, line = (own or frames or [("", 0)])[-1]
    return file, int(line)
