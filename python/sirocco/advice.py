"""What a user can do about a break or a host call. The first pattern that is found decides."""

import re

import torch

from sirocco.host_calls import HostCall

_BREAKS = (
    (r"SIROCCO_DISABLE", "unset the variable"),
    (r"the compiler failed", "report it, with the file that SIROCCO_REPRODUCER_DIR makes"),
    (r"graph_break\(\)", "remove that call, if it is not needed"),
    (
        r"guards keep failing",
        "pass what changes as a tensor, or capture only the part that stays the same",
    ),
    (
        r"size that depends on data|Dynamic shape operator",
        "keep the size fixed: use torch.where or a mask in place of selecting elements",
    ),
    (
        r"Data-dependent|Tensor\.item|reads a value|branches on",
        "keep the value in a tensor, and choose with torch.where in place of `if`",
    ),
    (r"subclass|strided tensor", "pass plain dense tensors, and convert outside the compiled code"),
    (r"overlaps another", "pass a clone of one of the two inputs"),
    (r"reachable state", "pass that tensor as an argument, or register it as a buffer"),
    (
        r"Dynamo broke",
        "move that line out of the compiled function; TORCH_LOGS=graph_breaks says more",
    ),
    (r"", "move that out of the compiled function, or compile the parts on each side of it"),
)

_HOST_CALLS = (
    (r"does not have .*dtype", "use a real dtype of the usual widths, in a dense tensor"),
    (r"backward pass needs", "for inference, call .eval() and use torch.no_grad()"),
    (
        r"no rule",
        "if a profile shows that it matters, write it with other ops or move it outside",
    ),
    (r"", "if a profile shows that it matters, change the call so that this does not apply"),
)


def for_break(reason: str) -> str:
    return _first(_BREAKS, reason)


def for_host_call(call: HostCall) -> tuple[str, str]:
    """Gives the reason too."""
    if torch.Tag.nondeterministic_seeded in getattr(call.function, "tags", ()):
        return "PyTorch draws all random numbers", "if this is dropout in inference, call .eval()"
    return call.reason, _first(_HOST_CALLS, call.reason)


def _first(table: tuple[tuple[str, str], ...], reason: str) -> str:
    return next(advice for pattern, advice in table if re.search(pattern, reason))
