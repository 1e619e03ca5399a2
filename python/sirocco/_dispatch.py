"""The uses of torch's private names that watch ops as they are called.

A mode normally sits below autograd, where `linear` and the like have already been taken apart, and
where composites behave a little differently for its sake. Ours switches autograd off around the
user's code and on again around each op, so it sees ops whole and runs them exactly as eager does.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

type Handler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_C: Any = torch._C
_Key = _C.DispatchKey
_AUTOGRAD = (
    _C.DispatchKeySet(_Key.AutogradFunctionality)
    .add(_Key.AutogradOther)
    .add(_Key.AutogradNestedTensor)
)
_TRACKING = _C.DispatchKeySet(_Key.ADInplaceOrView)  # Of views and versions.
_AUTOCAST = _C.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastCUDA)
_SPY_NAME = "TESTING_ONLY_GenericMode"  # A key that torch leaves free, and never switches off.
_SPY = _C._parse_dispatch_key(_SPY_NAME)

MODULE_CALL = torch.nn.Module._call_impl.__code__
NO_TORCH_FUNCTION = _C._disabled_torch_function_impl


class Parameter(NamedTuple):
    name: str
    type: str
    is_written: bool
    is_out: bool


class Mode(TorchDispatchMode):
    """Gives each op of this thread to a handler."""

    supports_higher_order_operators = True

    def __init__(self, handler: Handler, on_hidden_read: Callable[[], None] | None) -> None:
        """`on_hidden_read` hears of each element that is read with modes switched off.

        With one, higher-order ops cannot run.
        """
        super().__init__()  # type: ignore[no-untyped-call]
        self._handler = handler
        self.on_hidden_read = on_hidden_read

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Which would import it.

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self._handler(op, args, kwargs or {})

    def watching(self) -> Generator[None, None, None]:
        """It watches from its first step until it is closed."""
        # A weight that autocast cast outside would come from nowhere, and one cast inside may
        # hold no data.
        torch.clear_autocast_cache()
        spy = _C._IncludeDispatchKeyGuard(_SPY) if self.on_hidden_read else contextlib.nullcontext()
        with _C._ExcludeDispatchKeyGuard(_AUTOGRAD | _TRACKING), spy:
            try:
                _C._push_on_torch_dispatch_stack(self)  # Ctrl-C may arrive as this returns.
                yield
            finally:
                _C._pop_torch_dispatch_stack(None)
                torch.clear_autocast_cache()

    def decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """From the handler: runs a composite, whose parts come to the handler in turn."""
        kernel = functools.partial(op._op_dk, _Key.CompositeImplicitAutograd)
        return self.watch_inside(op, kernel, args, kwargs)

    def watch_inside(
        self, op: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """From the handler of `op`: calls `function`, whose ops come to the handler in turn."""
        return self._watch(_autocasts(op), function, args, kwargs)

    def watch_without_autocast(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        return self._watch(_AUTOCAST, function, args, kwargs)

    def _watch(
        self, keys: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        included = _C._dispatch_tls_local_include_set()
        with _C._RestorePythonTLSSnapshot():
            excluded = _C._dispatch_tls_local_exclude_set() | keys
            with _C._ForceDispatchKeyGuard(included, excluded):
                try:
                    _C._push_on_torch_dispatch_stack(self)
                    return function(*args, **kwargs)
                finally:
                    _C._pop_torch_dispatch_stack(None)


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """And all that it calls. The user's code may hold a compiled function."""
    frames = _C._dynamo.eval_frame
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(function.__code__, strategy)


_hide_from_dynamo(Mode.__torch_dispatch__)


def _item(tensor: torch.Tensor) -> Any:
    """`x.new_tensor([a, b])` and `x[:, [a, b]]` read `a` and `b` where no mode sees it."""
    if _C._dispatch_tls_is_dispatch_key_excluded(_Key.Python):
        for mode in map(_C._get_dispatch_stack_at, range(_C._len_torch_dispatch_stack())):
            if isinstance(mode, Mode) and mode.on_hidden_read is not None:
                mode.on_hidden_read()
    with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_SPY)):
        return torch.ops.aten.item.default._op(tensor)


# These have no effect on a thread that is not being watched.
_LIBRARIES = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_LIBRARIES[0].fallback(torch.library.fallthrough_kernel, _SPY_NAME)
_LIBRARIES[1].impl("item", _item, _SPY_NAME)


def run_as_eager(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """From a handler: runs the op with autograd."""
    if not isinstance(op, torch._ops.OpOverload):
        excluded = _C._dispatch_tls_local_exclude_set()
        with _C._ForceDispatchKeyGuard(_C._dispatch_tls_local_include_set(), _lifted(excluded)):
            return op(*args, **kwargs)
    included = _C._dispatch_tls_local_include_set()
    with _C._RestorePythonTLSSnapshot():
        excluded = _lifted(_C._dispatch_tls_local_exclude_set()) | _autocasts(op)
        with _C._ForceDispatchKeyGuard(included, excluded):
            return op._op(*args, **kwargs)


def _lifted(excluded: Any) -> Any:
    """Where the user's code has switched autograd on again, it has already seen the op."""
    if torch.is_inference_mode_enabled() or not excluded.has(_Key.AutogradFunctionality):
        return (excluded | _AUTOGRAD) - _TRACKING
    return excluded - _AUTOGRAD - _TRACKING


@functools.cache
def _autocasts(op: Any) -> Any:
    """The kinds of autocast that have had their say on `op`, and so are off inside it."""
    keys = _TRACKING - _TRACKING
    for key in (_Key.AutocastCPU, _Key.AutocastCUDA):
        if op.has_kernel_for_dispatch_key(key):
            keys = keys.add(key)
    return keys


def is_only_composite(op: Any) -> bool:
    has = op.has_kernel_for_dispatch_key
    return bool(has(_Key.CompositeImplicitAutograd) and not (has(_Key.CPU) or has(_Key.CUDA)))


def parameters(op: Any) -> list[Parameter]:
    return [
        Parameter(
            each.name,
            str(each.type),
            each.alias_info is not None and each.alias_info.is_write,
            each.is_out,
        )
        for each in op._schema.arguments
    ]


def result_types(op: Any) -> list[str]:
    return [str(each.type) for each in op._schema.returns]


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def drop_answers(tensor: torch.Tensor) -> None:
    """C++ keeps the last sizes and strides that it was told among a tensor's attributes."""
    for name in ("_sizes", "_strides", "_sym_sizes", "_sym_strides"):
        vars(tensor).pop(f"{name}_capsule", None)
        vars(tensor).pop(f"{name}_capsule_len", None)


def make_dataless[T: torch.Tensor](
    kind: type[T], shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> T:
    """A tensor about whose sizes and strides C++ asks the mode."""
    tensor: T = torch.Tensor._make_wrapper_subclass(
        kind, shape, dtype=dtype, device=device, dispatch_sizes_strides_policy="sizes"
    )
    return tensor
