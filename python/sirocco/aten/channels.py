"""Where an image's channels lie. Amid convolutions on a CPU, the compiler puts them last."""

from sirocco.graph import CPU, Value, dense_strides

_MANY_CHANNELS = 32  # Enough to fill vectors.


def wants_channels_last(x: Value) -> bool:
    """The compiler cannot arrange that around a gather or a scatter, so their rules do."""
    is_deep_image = x.rank == 4 and x.graph.hint(x.shape[1]) >= _MANY_CHANNELS
    return is_deep_image and x.graph.has_convolutions and x.device == CPU


def channels_last(x: Value) -> Value:
    return x.graph("cast", x, x.dtype, result_strides=dense_strides(x.shape, (0, 2, 3, 1)))
