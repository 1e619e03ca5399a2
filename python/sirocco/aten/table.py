"""How each ATen op is treated."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sirocco import _torch
from sirocco.aten.call import Call, NoRule, fits
from sirocco.errors import Unsupported
from sirocco.graph import Value

# Takes a Call and then the op's own arguments, under the names of its schema. It may give its
# results in any dtype and layout, since they are then rounded and laid out as eager's are.
type Rule = Callable[..., Any]
# Takes the op's own arguments, with a Form for each tensor, and gives the shape of its results, a
# list with the shape of each, or None if it cannot tell. Results past the end of a list have
# constant shapes. A view's rule gives layouts instead.
type SizeRule = Callable[..., Any]


class Kind(enum.Enum):
    COMPUTED = enum.auto()
    VIEW = enum.auto()  # A rule, if there is one, only checks the arguments.
    WRITE = enum.auto()  # The rule gives the operand that it wrote.
    IGNORED = enum.auto()
    HOST = enum.auto()


@dataclass(frozen=True)
class Entry:
    kind: Kind
    rule: Rule | None = None
    takes_reals: bool = False  # Whether its floats may depend on sizes.
    may_alias: bool = False
    # Whether the op depends on the storage of its first operand, which the host does not get.
    needs_storage: bool = False
    # A host call's results from this one on are kept from the graph.
    opaque_from: float = math.inf
    checked_numbers: tuple[tuple[int, str], ...] = ()  # Their positions and names.
    on_host: Callable[..., Any] | None = None  # What a host call runs, if not the op itself.
    name: str = ""
    op: Any = None  # What the rule stands for.

    def apply(self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        assert self.rule is not None
        if args and isinstance(args[0], Value) and not takes_dtype(self.name, args[0].dtype):
            raise NoRule("eager refuses its dtype")
        for position, name in self.checked_numbers:
            number = args[position] if position < len(args) else kwargs.get(name)
            if not all(fits(number, result.dtype) for result in call.results.values()):
                raise NoRule(f"its {name} may not fit in its result's dtype")
        made = self.rule(call, *args, **kwargs)
        return [made] if isinstance(made, Value) else made

    def runs_on_host(self, args: Sequence[Any]) -> bool:
        return not (self.needs_storage and isinstance(args[0], Value))


RULES: dict[str, Rule] = {}
SIZE_RULES: dict[str, SizeRule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Names are of one overload, as in "max.dim", or of all the others, as in "max"."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def size_rule(*names: str) -> Callable[[SizeRule], SizeRule]:
    """Takes names as `rule` does. Without one, capture fixes the sizes of an op's operands."""

    def register(function: SizeRule) -> SizeRule:
        SIZE_RULES.update(dict.fromkeys(names, function))
        return function

    return register


# Their schemas do not say so.
_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
# Beside the pointwise ops, the names of those whose floats may vary begin with these.
_TAKE_REALS = (
    "_foreach",
    "fill",
    "floor_divide",
    "full",
    "masked_fill",
    "new_full",
    "rsub",
    "scalar_tensor",
)
# Dynamo's guards already hold these.
_IGNORED = ("_assert_tensor_metadata",)
# Fake tensors misstate the dtypes, shapes and devices of this state, so it passes by the graph.
_ATTENTION = "_scaled_dot_product"
_ATTENTION_STATE = ("logsumexp", "cum_seq_q", "cum_seq_k", "philox_seed", "philox_offset")
# An operand that does not fit the dtype wraps around or overflows. For these numbers eager
# raises or saturates instead, and which it does depends on the op and on torch's version.
_CHECKED_NUMBERS = "alpha beta exponent fill_value max max_val min min_val threshold value"

# Tracing lets these through with dtypes that eager's kernels refuse.
_FLOATS_ONLY = """
    _embedding_bag _embedding_bag_forward_only _log_softmax _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _prelu_kernel _softmax
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    _weight_norm_interface celu elu frac gelu glu hardshrink hardsigmoid hardswish huber_loss hypot
    leaky_relu lerp log_sigmoid_forward logaddexp logaddexp2 max_unpool2d max_unpool3d mish mse_loss
    native_batch_norm native_dropout_backward native_group_norm nll_loss2d_forward nll_loss_forward
    silu smooth_l1_loss soft_margin_loss softplus softshrink std std_mean upsample_bicubic2d
    upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d var var_mean
"""
_NO_BOOLS = """
    _trilinear argmax argmin ceil floor index_reduce mvlgamma reflection_pad1d reflection_pad2d
    reflection_pad3d relu replication_pad1d replication_pad2d replication_pad3d round threshold
    trace trunc
"""

_RANDOM = """
    _sample_dirichlet _standard_gamma bernoulli binomial cauchy exponential geometric log_normal
    multinomial native_dropout normal normal_functional poisson rand rand_like randint randint_like
    randn randn_like random randperm rrelu_with_noise_functional uniform
"""


@functools.cache
def random_ops() -> frozenset[Any]:
    packets = [getattr(torch.ops.aten, name) for name in _RANDOM.split()]
    ops = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return frozenset(op for op in ops if torch.Tag.nondeterministic_seeded in op.tags)


@functools.cache
def takes_dtype(name: str, dtype: torch.dtype) -> bool:
    """Whether eager's op of this name may take a first operand of `dtype`."""
    if name in _FLOATS_ONLY.split():
        return dtype.is_floating_point
    return dtype != torch.bool or name not in _NO_BOOLS.split()


@functools.cache
def look_up(op: Any) -> Entry:
    if _torch.is_functionalized_call(op) or _torch.is_replayed_draw(op):
        return Entry(Kind.HOST, may_alias=True)
    if not isinstance(op, _torch.OpOverload):
        raise Unsupported("it is a higher-order op, or has an effect")
    namespace, name, overload = str(op).split(".")
    built_in = namespace in ("aten", "prims")
    if namespace != "aten":
        name = f"{namespace}.{name}"
    found = RULES.get(f"{name}.{overload}", RULES.get(name))
    needs_storage = "as_strided" in name
    if _torch.writes_operand(op):
        if found is None:
            raise Unsupported("it writes to an operand")
        return Entry(Kind.WRITE, found, may_alias=True, needs_storage=True, op=op)
    if name in _IGNORED:
        return Entry(Kind.IGNORED)
    if name in _VIEWS or (built_in and op.is_view and not _torch.is_composite(op)):
        return Entry(Kind.VIEW, found, may_alias=True, needs_storage=needs_storage)
    return Entry(
        Kind.HOST if found is None else Kind.COMPUTED,
        found,
        takes_reals=torch.Tag.pointwise in op.tags or name.startswith(_TAKE_REALS),
        may_alias=not built_in or bool(op.is_view),
        needs_storage=needs_storage,
        opaque_from=_first_opaque_result(name),
        checked_numbers=tuple(
            each for each in _torch.scalar_parameters(op) if each[1] in _CHECKED_NUMBERS.split()
        ),
        on_host=_normal if name == "normal_functional" else None,
        name=name,
        op=op,
    )


def _normal(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Torch's own closes the gaps in `x`, and `normal_` draws in another way when it has none."""
    return x.new_empty_strided(x.shape, x.stride()).normal_(*args, **kwargs)


def _first_opaque_result(name: str) -> float:
    if "c10d" in name and not name.endswith("wait_tensor"):
        return 0  # A collective's results are still being written when it returns.
    return 1 if name.startswith(_ATTENTION) else math.inf


def is_attention_state(op: Any, position: int) -> bool:
    """Whether this operand is one that forward attention left for its backward op."""
    return (
        isinstance(op, _torch.OpOverload)
        and op.name().startswith(f"aten::{_ATTENTION}")
        and _torch.parameter_name(op, position) in _ATTENTION_STATE
    )
