"""The size rules of ops that make new tensors. Each gives a shape, or a list with one per result.

A rule also guards whatever the table's rule takes on trust, such as which operands broadcast.
"""

from collections.abc import Sequence
from typing import Any

from sirocco.aten.table import RULES, SIZE_RULES, SizeRule, size_rule
from sirocco.forms import Form, Shape, broadcast, current, replaced, same_size

type Dims = int | Sequence[int] | None


# Beside the ops that torch tags as pointwise.
_BROADCASTING = """
    __lshift__ __rshift__ _prelu_kernel bernoulli copy fill floor_divide hardswish masked_fill
    normal.Tensor_Tensor normal.Tensor_float poisson rsub
"""


@size_rule("pointwise", *_BROADCASTING.split())
def _pointwise(*args: Any, **kwargs: Any) -> Shape:
    return broadcast(each.shape for each in (*args, *kwargs.values()) if isinstance(each, Form))


_SAME_SHAPE = """
    _log_softmax _safe_softmax _softmax _to_copy clone cumprod cumsum cummax cummin empty_like
    exponential flip full_like index_fill isin.Tensor_Tensor lift_fresh_copy native_dropout normal_
    ones_like prims.convert_element_type rand_like randint_like randn_like random sort tril triu
    bucketize.Tensor channel_shuffle roll uniform zero zeros_like
"""


@size_rule(*_SAME_SHAPE.split())
def _same_shape(x: Form, *args: Any, **kwargs: Any) -> Shape:
    return x.shape


def _for_each(*args: Any, **kwargs: Any) -> list[Shape]:
    lists = [each for each in args if isinstance(each, list)]
    return [_pointwise(*operands) for operands in zip(*lists, strict=True)]


SIZE_RULES.update({name: _for_each for name in RULES if name.startswith("_foreach")})


# Making tensors.


@size_rule("empty", "empty_permuted", "full", "ones", "rand", "randn", "zeros")
def _given_first(size: Sequence[int], *args: Any, **options: Any) -> Shape:
    return tuple(size)


@size_rule("new_empty", "new_full", "new_ones", "new_zeros")
def _given_second(x: Form, size: Sequence[int], *args: Any, **options: Any) -> Shape:
    return tuple(size)


@size_rule("randint")
def _given_last(*args: Any, **options: Any) -> Shape:
    return tuple(args[-1])


@size_rule("scalar_tensor")
def _rank_zero(*args: Any, **options: Any) -> Shape:
    return ()


@size_rule("randperm")
def _vector(length: int, **options: Any) -> Shape:
    return (length,)


@size_rule("eye")
def _eye(*sizes: int, **options: Any) -> Shape:
    return sizes[0], sizes[-1]


@size_rule("arange")
def _arange(*bounds: Any, **options: Any) -> Shape | None:
    if any(isinstance(each, float) for each in bounds):
        return None
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return (-((start - end) // step),)


# Joining and moving.


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        result = tuple(same_size(a, b) for a, b in zip(result, shape, strict=True))
    return result


@size_rule("cat")
def _cat(tensors: Sequence[Form], dim: int = 0) -> Shape:
    shapes = [each.shape for each in tensors if each.rank != 1 or current(each.shape[0]) != 0]
    if not shapes:
        return (0,)
    others = _common_shape([replaced(shape, dim, 1) for shape in shapes])
    return replaced(others, dim, sum(shape[dim] for shape in shapes))


@size_rule("stack")
def _stack(tensors: Sequence[Form], dim: int = 0) -> Shape:
    shape = _common_shape([each.shape for each in tensors])
    axis = dim % (len(shape) + 1)
    return (*shape[:axis], len(tensors), *shape[axis:])


@size_rule("repeat")
def _repeat(x: Form, repeats: Sequence[int]) -> Shape:
    shape = (1,) * (len(repeats) - x.rank) + x.shape
    return tuple(size * count for size, count in zip(shape, repeats, strict=True))


def _scatter_through(view: str) -> SizeRule:
    def apply(x: Form, src: Form, *args: Any, **kwargs: Any) -> Shape:
        _common_shape([SIZE_RULES[view](x, *args, **kwargs).shape, src.shape])
        return x.shape

    return apply


SIZE_RULES.update(
    {f"{view}_scatter": _scatter_through(view) for view in ("diagonal", "select", "slice")}
)


@size_rule("glu")
def _glu(x: Form, dim: int = -1) -> Shape:
    same_size(x.shape[dim] % 2, 0)
    return replaced(x.shape, dim, x.shape[dim] // 2)


# Indexing.


@size_rule("embedding")
def _embedding(weight: Form, indices: Form, *gradient_options: Any) -> Shape:
    return (*indices.shape, *weight.shape[1:])


@size_rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Form,
    indices: Form,
    offsets: Form,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Form | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Shape]:
    """Only a backward pass reads the other results."""
    if per_sample_weights is not None:
        _common_shape([indices.shape, per_sample_weights.shape])
    return [(offsets.shape[0] - int(include_last_offset), weight.shape[1])]


@size_rule("index_select")
def _index_select(x: Form, dim: int, index: Form) -> Shape:
    return replaced(x.shape, dim, index.count) if x.rank else ()


@size_rule("index.Tensor", "_unsafe_index.Tensor")
def _index(x: Form, indices: Sequence[Form | None]) -> Shape:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    picked = broadcast(index.shape for index in indices if index is not None)
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return (*rest[:place], *picked, *rest[place:])


@size_rule("index_put", "_unsafe_index_put", "_index_put_impl")
def _index_put(x: Form, indices: Sequence[Form | None], values: Form, *flags: bool) -> Shape:
    # The host checks what depends on a mask's elements.
    if all(index is None or index.dtype.itemsize > 1 for index in indices):
        _require_broadcast(values, _index(x, indices))
    return x.shape


def _require_broadcast(x: Form, shape: Shape) -> None:
    whole = broadcast([shape, x.shape])
    _common_shape([(1,) * (len(whole) - len(shape)) + shape, whole])


@size_rule("index_add", "index_copy", "index_reduce")
def _index_write(x: Form, dim: int, index: Form, source: Form, *args: Any, **options: Any) -> Shape:
    if x.rank and source.rank:
        _common_shape([replaced(x.shape, dim, index.count), source.shape])
    return x.shape


def _require_within(index: Form, x: Form, unless: int | None = None) -> None:
    for axis, (size, limit) in enumerate(zip(index.shape, x.shape, strict=False)):
        if axis != unless and size > limit and index.count:
            raise ValueError("the index is larger than an operand")


@size_rule("gather")
def _gather(x: Form, dim: int, index: Form, **options: Any) -> Shape:
    _require_within(index, x, dim % (x.rank or 1))
    return index.shape


@size_rule("scatter", "scatter_add", "scatter_reduce")
def _scatter(x: Form, dim: int, index: Form, src: Any, *args: Any, **options: Any) -> Shape:
    _require_within(index, x, dim % (x.rank or 1))
    if isinstance(src, Form):
        _require_within(index, src)
    return x.shape


@size_rule("searchsorted.Tensor")
def _searchsorted(sorted_sequence: Form, x: Form, **options: Any) -> Shape:
    if sorted_sequence.rank > 1:
        _common_shape([sorted_sequence.shape[:-1], x.shape[:-1]])
    return x.shape


@size_rule("masked_scatter")
def _masked_scatter(x: Form, mask: Form, source: Form) -> Shape:
    return broadcast([x.shape, mask.shape])


@size_rule("topk")
def _topk(x: Form, k: int, dim: int = -1, *flags: bool) -> Shape:
    return replaced(x.shape, dim, k) if x.rank else ()


@size_rule("multinomial")
def _multinomial(x: Form, count: int, *args: Any, **options: Any) -> Shape:
    return replaced(x.shape, -1, count)


# Reductions.

_REDUCTIONS = """
    amax amin aminmax argmax argmin count_nonzero logsumexp nansum max.default max.dim mean
    min.default min.dim prod std.correction std_mean.correction sum var.correction
    var_mean.correction
"""


@size_rule(*_REDUCTIONS.split())
def _reduced(x: Form, dim: Dims = None, keepdim: bool = False, **options: Any) -> Shape:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    axes = {each % (x.rank or 1) for each in dims}
    if keepdim:
        return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return tuple(size for axis, size in enumerate(x.shape) if axis not in axes)


@size_rule("linalg_vector_norm", "norm")
def _norm(x: Form, order: Any = 2, dim: Dims = None, keepdim: bool = False, **options: Any) -> Any:
    return _reduced(x, dim, keepdim)


@size_rule("all", "any")
def _truth(x: Form, dim: Dims = None, keepdim: bool = False) -> Any:
    return x.shape if dim == [] else _reduced(x, dim, keepdim)


@size_rule("native_layer_norm", "_fused_rms_norm")
def _last_axes_norm(x: Form, normalized_shape: Sequence[int], *args: Any) -> list[Shape]:
    lead = x.rank - len(normalized_shape)
    parameters = [each.shape for each in args if isinstance(each, Form)]
    _common_shape([x.shape[lead:], tuple(normalized_shape), *parameters])
    statistics = (*x.shape[:lead], *[1] * len(normalized_shape))
    return [x.shape, statistics, statistics]


# Products.


@size_rule("bmm", "dot", "matmul", "mm", "mv", "vdot")
def _matmul(a: Form, b: Form, *dtype: Any) -> Shape:
    same_size(a.shape[-1], b.shape[-2 if b.rank > 1 else 0])
    columns = b.shape[-1:] if b.rank > 1 else ()
    return (*broadcast([a.shape[:-2], b.shape[:-2]]), *a.shape[-2:-1], *columns)


@size_rule("addmm", "addmv", "baddbmm")
def _addmm(bias: Form, a: Form, b: Form, *dtype: Any, **scales: Any) -> Any:
    shape = _matmul(a, b)
    _require_broadcast(bias, shape)
    return shape


@size_rule("linear")
def _linear(x: Form, weight: Form, bias: Form | None = None) -> Shape:
    same_size(x.shape[-1], weight.shape[-1])
    shape = (*x.shape[:-1], *weight.shape[:-1])
    if bias is not None:
        _require_broadcast(bias, shape)
    return shape


@size_rule("_cdist_forward")
def _distances(a: Form, b: Form, *options: Any) -> Shape:
    same_size(a.shape[-1], b.shape[-1])
    return (*broadcast([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-2])


@size_rule("scaled_dot_product_attention")
def _attention(
    query: Form, key: Form, value: Form, attn_mask: Form | None = None, *args: Any, **options: Any
) -> Shape:
    batch = broadcast(each.shape[:1] for each in (query, key, value))
    # The number of heads picks the kernel, and the width gives the scale.
    heads, _, width = map(int, (query.shape[1], key.shape[1], query.shape[3]))
    same_size(key.shape[3], width)
    rows = (*batch, heads, query.shape[2])
    length = same_size(key.shape[2], value.shape[2])
    if attn_mask is not None:
        _require_broadcast(attn_mask, (*rows, length))
    return (*rows, value.shape[3])
