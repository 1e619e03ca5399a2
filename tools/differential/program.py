"""A random program: a function's statements, and the calls that are made of it."""

import textwrap
from dataclasses import dataclass

# A variable whose name starts with this is within a few ulp of eager's, and nothing reads it.
APPROXIMATE = "near"
STATE = ("scale", "calls", "log", "table", "box")

_PREAMBLE = """\
import torch
from differential.prelude import cast, indices, nonzero_divisor, plus_zero, sample, whole

class Box:
    shift = 1

class Layer(torch.nn.Module):
    def forward(self, x):
        return x + self.bias if self.training else x

inf, nan = float("inf"), float("nan")
scale, calls, log, table, box = 2, 0, [], {"gain": 0.5}, Box()
box.flag, box.count, box.weight = True, 0, sample((), torch.float32, "dense", 0)
layer = Layer()
layer.bias = torch.nn.Parameter(box.weight * 2)
"""


@dataclass(frozen=True)
class Statement:
    text: str
    defines: str | None = None
    # An op whose result is unused need not run, so one that values can make raise is returned.
    must_return: bool = False


@dataclass(frozen=True)
class Call:
    changes: tuple[str, ...]  # Statements that the caller runs first.
    arguments: tuple[str, ...]  # An expression for each parameter. It may name earlier ones.


@dataclass(frozen=True)
class Program:
    parameters: tuple[str, ...]
    statements: tuple[Statement, ...]
    results: tuple[str, ...]
    calls: tuple[Call, ...]

    def definition(self) -> str:
        """The source of a module that defines `f`."""
        forced = [each.defines for each in self.statements if each.must_return]
        results = ", ".join(f'"{n}": {n}' for n in dict.fromkeys([*self.results, *forced]))
        lines = ["global calls", *(each.text for each in self.statements), f"return {{{results}}}"]
        body = textwrap.indent("\n".join(lines), "    ")
        return f"{_PREAMBLE}\ndef f({', '.join(self.parameters)}):\n{body}\n"

    def preparation(self, call: Call) -> str:
        """The source that changes the state and binds each parameter's name."""
        pairs = zip(self.parameters, call.arguments, strict=True)
        return "\n".join([*call.changes, *(f"{name} = {value}" for name, value in pairs)])

    def __str__(self) -> str:
        invocation = f"f({', '.join(self.parameters)})"
        calls = (f"{self.preparation(call)}\n{invocation}\n" for call in self.calls)
        return "\n".join([self.definition(), *calls])
