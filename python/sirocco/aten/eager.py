"""What an op does when eager code calls it. AOTAutograd hides all this from torch.compile."""

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sirocco import _dispatch, _torch
from sirocco.aten import image_sizes, sizes, view_sizes  # noqa: F401
from sirocco.aten.table import SIZE_RULES, Kind, SizeRule, look_up


class Role(enum.Enum):
    COMPUTE = enum.auto()
    WRITE = enum.auto()  # It changes the elements of some operands.
    VIEW = enum.auto()
    RESTRIDE = enum.auto()  # It makes its first operand another view of itself.
    COMPOSITE = enum.auto()  # It is recorded as the ops that it calls.
    READ = enum.auto()  # It gives Python a number that depends on elements.
    LITERAL = enum.auto()  # It announces a tensor that was made from Python's numbers.
    QUESTION = enum.auto()  # Its result depends on no element, and it changes none.
    REFUSED = enum.auto()


@dataclass(frozen=True)
class Traits:
    role: Role
    name: str  # Without the overload.
    size_rule: SizeRule | None = None
    written: tuple[tuple[int, str], ...] = ()  # The positions and names of such parameters.
    outs: tuple[str, ...] = ()  # Those of them that only take a result.
    functional: Any = None  # The op that gives what this one writes.
    is_custom: bool = False
    may_alias: bool = True  # Whether a result might share memory that its schema does not say.
    is_for_each: bool = False  # Whether it does the same to each tensor of its lists.
    takes_counts: bool = False  # Whether its integers are only operands, and never sizes.
    draws: bool = False  # Whether it may use a random generator.
    # Given the arguments, says how to treat this call, where that depends on them.
    choose: Callable[..., "Traits"] | None = None
    reason: str = ""  # Why it is refused.

    def without_outs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in kwargs.items() if name not in self.outs}

    def targets(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The operands that it writes."""
        found: list[Any] = []
        for position, name in self.written:
            item = args[position] if position < len(args) else kwargs.get(name)
            found += item if isinstance(item, list | tuple) else [item]
        return [each for each in found if each is not None]


_QUESTIONS = """
    dim is_contiguous is_non_overlapping_and_dense is_same_size is_strides_like_format numel size
    storage_offset stride sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride
"""
# Composites that are recorded whole. In parts, the products would fix their sizes, and the others
# would do more work for a mode's sake, or pin a value.
_WHOLE = "is_nonzero linalg_eigvals linalg_eigvalsh linalg_svdvals linear matmul"
_DATA_DEPENDENT = "its result's size depends on data"
_REFUSED = {
    "it makes a tensor use other memory": "_has_compatible_shallow_copy_type set_ set_data",
    "it depends on where tensors lie in memory": "_lazy_clone is_pinned is_set_to record_stream",
    "it needs forward-mode AD": "_make_dual",
    _DATA_DEPENDENT: "_pack_padded_sequence",
    # These composites look into a tensor without calling an op.
    "it reads a tensor's elements directly": """
        _pad_packed_sequence ctc_loss.Tensor gru.data lstm.data rnn_relu.data rnn_tanh.data
        tensor_split.tensor_indices_or_sections
    """,
}
_REASONS = {name: reason for reason, names in _REFUSED.items() for name in names.split()}
# Their schemas do not say that training updates the running statistics.
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm")


def traits_of(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Traits:
    traits = _traits(op)
    return traits if traits.choose is None else traits.choose(*args, **kwargs)


@functools.cache
def _traits(op: Any) -> Traits:
    if not isinstance(op, _torch.OpOverload):
        return Traits(Role.REFUSED, op.name(), reason="it is a higher-order op")
    namespace, name, overload = str(op).split(".")
    label = f"{namespace}.{name}"
    if namespace == "profiler" or (namespace == "aten" and name in _QUESTIONS.split()):
        return Traits(Role.QUESTION, name)
    key = name if namespace == "aten" else label
    if reason := _REASONS.get(f"{key}.{overload}", _REASONS.get(key)):
        return Traits(Role.REFUSED, label, reason=reason)
    make = functools.partial(
        Traits,
        name=label,
        size_rule=_size_rule(op),
        is_custom=namespace not in ("aten", "prims"),
        is_for_each=name.startswith("_foreach"),
        takes_counts=torch.Tag.pointwise in op.tags or _dispatch.is_only_composite(op),
        draws=torch.Tag.nondeterministic_seeded in op.tags,
    )
    if choose := _chooser(op, key, make):
        return make(Role.COMPUTE, choose=choose)
    role = _role(op, key, overload)
    if role is Role.REFUSED:
        return make(role, reason=_DATA_DEPENDENT)
    if role is Role.COMPUTE:
        return make(role, may_alias=look_up(op).kind is Kind.HOST)
    if role not in (Role.WRITE, Role.RESTRIDE):
        return make(role)
    functional = _functional_form(op) if namespace == "aten" else None
    parameters = list(enumerate(_dispatch.parameters(op)))
    return make(
        role,
        written=tuple((position, each.name) for position, each in parameters if each.is_written),
        outs=tuple(each.name for _, each in parameters if each.is_out),
        functional=functional,
        size_rule=_size_rule(functional or op),
    )


def _role(op: Any, key: str, overload: str) -> Role:
    if key == "lift_fresh":
        return Role.LITERAL
    if torch.Tag.inplace_view in op.tags:
        return Role.RESTRIDE
    if _dispatch.is_only_composite(op) and not (overload == "default" and key in _WHOLE.split()):
        return Role.COMPOSITE
    if torch.Tag.dynamic_output_shape in op.tags:
        return Role.REFUSED
    if _torch.writes_operand(op):
        return Role.WRITE
    types = _dispatch.result_types(op)
    if types and not any("Tensor" in each for each in types):
        return Role.READ
    return Role.VIEW if look_up(op).kind is Kind.VIEW else Role.COMPUTE


def _chooser(op: Any, key: str, make: Callable[..., Traits]) -> Callable[..., Traits] | None:
    whole, refused = make(Role.COMPUTE, may_alias=False), make(Role.REFUSED, reason=_DATA_DEPENDENT)
    if op is torch.ops.aten.index.Tensor:
        masks = (torch.bool, torch.uint8)
        return lambda x, indices: (
            refused if any(each is not None and each.dtype in masks for each in indices) else whole
        )
    if op is torch.ops.aten.repeat_interleave.Tensor:
        return lambda repeats, output_size=None: refused if output_size is None else whole
    if op is torch.ops.aten.one_hot.default:
        return lambda x, num_classes=-1: whole if num_classes > 0 else refused
    if op is torch.ops.aten.max_pool1d.default:
        # While it is watched it takes another way, which accepts integers that eager refuses.
        pooled, rejected = make(Role.COMPOSITE), make(Role.REFUSED, reason="it pools integers")
        return lambda x, *args, **kwargs: pooled if x.dtype.is_floating_point else rejected
    if op is torch.ops.aten.scaled_dot_product_attention.default:
        parts = make(Role.COMPOSITE)
        return lambda *args, **kwargs: whole if _has_heads(*args[:3]) else parts
    if key in _BATCH_NORMS and not _torch.writes_operand(op):
        training = make(Role.WRITE, written=((3, "running_mean"), (4, "running_var")))
        return lambda *args: training if args[5] and args[3] is not None else whole
    return None


def _has_heads(query: Any, key: Any, value: Any) -> bool:
    if not all(each.dim() == 4 and not each.is_nested for each in (query, key, value)):
        return False
    return bool(key.shape[1] == value.shape[1] <= query.shape[1])


def _size_rule(op: Any) -> SizeRule | None:
    namespace, name, overload = str(op).split(".")
    key = name if namespace == "aten" else f"{namespace}.{name}"
    default = SIZE_RULES["pointwise"] if torch.Tag.pointwise in op.tags else None
    return SIZE_RULES.get(f"{key}.{overload}", SIZE_RULES.get(key, default))


def _functional_form(op: Any) -> Any:
    """`add.Tensor` for `add_.Tensor` and `add.out`."""
    name = str(op).split(".")[1]
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None)
    wanted = [each[:2] for each in _dispatch.parameters(op) if not each.is_out]
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        given = [each[:2] for each in _dispatch.parameters(other)]
        if given == wanted and not _torch.writes_operand(other):
            return other
    return None
