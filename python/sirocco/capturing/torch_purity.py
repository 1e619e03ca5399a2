"""Which of torch's native names go around the dispatcher, where the tape would not see them."""

import copy
import enum
import re
from typing import Any

import torch

from sirocco._native import Kind, Role

_C: Any = torch._C


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Attributes of tensors that no guard checks, and those that no op sets.
HIDDEN_READS = _names("_base _cdata _grad _version grad_fn is_leaf output_nr retains_grad")
HIDDEN_STORES = _names(
    """data grad _grad grad_dtype _grad_fn names requires_grad _backward_hooks
    _post_accumulate_grad_hooks"""
)

# Nearly every member of these is an op.
_OP_OWNERS = _names(
    """torch._C.TensorBase torch._C._nn torch._C._linalg torch._C._fft torch._C._special
    torch._C._sparse torch._C._nested"""
)
_NOT_OPS = _names(
    """_dtensor__new__ _fix_weakref _from_blob _is_view _make_subclass _make_wrapper_subclass
    _rev_view_func_unsafe _use_count _version _view_func _view_func_unsafe apply_ as_subclass
    const_data_ptr data_ptr from_file from_numpy frombuffer is_inference is_leaf is_pinned
    is_set_to map2_ map_ nested_tensor numpy record_stream requires_grad_ retain_grad set_ set_data
    storage_offset tolist untyped_storage"""
)

# Questions that a tensor's type, torch's GlobalStateGuard or the thread's dispatch keys answer.
_COVERED = _names(
    """is_grad_enabled is_inference_mode_enabled is_autocast_enabled is_autocast_cpu_enabled
    is_autocast_cache_enabled _is_any_autocast_enabled get_autocast_dtype get_autocast_cpu_dtype
    get_autocast_gpu_dtype get_default_dtype get_num_threads _get_deterministic_algorithms
    _get_deterministic_algorithms_warn_only _is_torch_function_enabled _get_tracing_state
    _is_tracing _has_torch_function _has_torch_function_unary _has_torch_function_variadic
    _is_fake_tensor _is_functional_tensor is_batchedtensor is_gradtrackingtensor
    is_functorch_wrapped_tensor is_legacy_batchedtensor unwrap_if_dead"""
)
_PURE = _COVERED | _names(
    """Size device finfo iinfo _infer_size _log_api_usage_once _is_autocast_available
    _get_privateuse1_backend_name autocast_increment_nesting autocast_decrement_nesting
    clear_autocast_cache _InferenceMode DisableTorchFunction DisableTorchFunctionSubclass
    _DisableFuncTorch _FunctionBase __enter__ __exit__ _disabled_torch_dispatch_impl
    _disabled_torch_function_impl"""
)
_PURE_OWNERS = _names("torch.Size torch.dtype torch._C._FunctionBase")
_GETTER = re.compile(r"_?(get|is|are|len)_|_(accelerator|cuda|mps|xpu)_(get|is)")
# A call may change these for a while. Each has its getter, which is covered.
_SETTERS = {
    "_set_grad_enabled": "is_grad_enabled",
    "set_autocast_enabled": "is_autocast_enabled",
    "set_autocast_dtype": "get_autocast_dtype",
    "set_autocast_cache_enabled": "is_autocast_cache_enabled",
}

type _Question = tuple[Any, tuple[Any, ...]]


class Settings:
    """The global settings that a call asked native code for, or changed."""

    def __init__(self) -> None:
        self._asked: dict[_Question, None] = {}
        self._before: dict[_Question, Any] = {}

    def note_get(self, getter: Any, args: tuple[Any, ...]) -> None:
        self._asked[getter, args] = None

    def note_set(self, getter: Any, args: tuple[Any, ...]) -> None:
        if (getter, args) not in self._before:
            self._before[getter, args] = getter(*args)

    def left_changed(self) -> str | None:
        """The getter of a setting that the call did not put back."""
        for (getter, args), value in self._before.items():
            if getter(*args) != value:
                return str(getter.__name__)
        return None

    def probes(self) -> list[tuple[Any, tuple[Any, ...], Any]]:
        return [(getter, args, copy.copy(getter(*args))) for getter, args in self._asked]


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    plain = (int, float, str, enum.Enum, torch.dtype, torch.device)
    return value is None or isinstance(value, plain) or _is_native_enum(type(value))


def _is_native_enum(cls: type) -> bool:
    return "__entries" in vars(cls)


def kind_of(cls: type, base: type) -> Kind | None:
    if issubclass(cls, torch.Tensor):
        return Kind.TENSOR
    if issubclass(cls, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return Kind.FIXED
    if cls.__module__ == "torch._dynamo.mutation_guard":
        return Kind.FIXED  # Once Dynamo has run, it notes each new module there.
    return Kind.VALUE if _is_native_enum(base) else None


def role_of(callee: Any, owner: str, name: str) -> Role:
    if isinstance(callee, type):
        makes_tensor = callee is torch.Tensor or type(callee) is type(torch.FloatTensor)
        is_pure = name in _PURE or makes_tensor or _is_native_enum(callee)
        return Role.PURE if is_pure else Role.REFUSED
    if name in _PURE or owner in _PURE_OWNERS or owner.startswith("torch._ops."):
        return Role.PURE
    if name in _SETTERS:
        return Role.ASK
    # Torch gives its own name as the module of many other native functions.
    if owner in _OP_OWNERS or getattr(_C._VariableFunctions, name, None) is callee:
        return Role.REFUSED if name in _NOT_OPS else Role.PURE
    return Role.ASK if _GETTER.match(name) else Role.REFUSED


def ask(callee: Any, count: int, first: object, settings: Settings) -> str | None:
    name = callee.__name__
    if name in _SETTERS and count > 0:
        settings.note_set(getattr(_C, _SETTERS[name]), (first,) if count == 2 else ())
        return None
    if count == 0 or (count == 1 and _is_plain(first) and not isinstance(first, list)):
        try:
            if _is_plain(callee(*(first,)[:count])):
                settings.note_get(callee, (first,)[:count])
                return None
        except RuntimeError:
            return None  # It is about a device that this process does not have.
        except TypeError:
            pass
    return f"it calls torch's {name}"
