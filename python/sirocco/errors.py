"""What Sirocco raises and warns of."""

import torch


class Error(RuntimeError):
    """A failure that Sirocco reports."""


class Unsupported(Error):
    """Sirocco cannot compile something. Only `strict` lets this reach the user."""


class IndexOutOfRange(Error, IndexError):
    """A bad index in a tensor. Eager raises IndexError for some ops and RuntimeError for others."""


class Refused(Error):
    """A call did nothing, since something that it relies on does not hold."""


class WrongResult(AssertionError):
    """SIROCCO_CHECK found that a compiled call differs from eager."""


class FallbackWarning(UserWarning):
    """A graph runs in eager PyTorch."""


# By sirocco_code.
_CLASSES: dict[int, type[Exception]] = {
    1: Refused,
    8: torch.OutOfMemoryError,
    9: Refused,
    11: IndexOutOfRange,
    12: Unsupported,
}


def from_status(code: int, message: str) -> Exception:
    return _CLASSES.get(code, Error)(message)
