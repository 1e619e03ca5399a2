"""Writes a program statement by statement, keeping those that run in eager."""

import dataclasses
import random
import re
from typing import Any

import torch

from differential import schedule, templates
from differential.program import APPROXIMATE, Call, Program, Statement

_MAX_ELEMENTS = 1000
_ATTEMPTS = 12
_EXPRESSIONS = (
    *[templates.VIEWS] * 4,
    *[templates.POINTWISE] * 5,
    *[templates.REDUCTIONS] * 2,
    templates.MOVEMENT,
)
_KINDS = {"value": 24, "write": 9, "branch": 3, "effect": 3, "checked": 2, "near": 1, "read": 1}


@torch.no_grad()
def generate(seed: int) -> Program:
    rng = random.Random(seed)
    scene = schedule.first_scene(rng)
    # A statement that also runs with unequal sizes does not depend on a coincidence.
    other = dataclasses.replace(scene, sizes={"i": 3, "j": 5, "k": 4})
    writer = _Writer(rng, scene.parameters, [scene.call(rng), other.call(rng)])
    for kind in rng.choices(list(_KINDS), list(_KINDS.values()), k=rng.randint(3, 12)):
        writer.add(kind)
    source = "\n".join(each.text for each in writer.statements)
    results = tuple(
        name
        for name in (*scene.parameters, *(each.defines for each in writer.statements))
        if name and (rng.random() < 0.15 or _is_unread(name, source, scene.parameters))
    )
    calls = schedule.draw_calls(rng, scene, source)
    return Program(scene.parameters, tuple(writer.statements), results, calls)


def _is_unread(name: str, source: str, parameters: tuple[str, ...]) -> bool:
    return name not in parameters and not re.search(rf"\b{name}\b(?! = )", source)


class _Writer:
    def __init__(self, rng: random.Random, parameters: tuple[str, ...], calls: list[Call]) -> None:
        self._rng = rng
        self._tensors = list(parameters[:-1])
        self._trials: list[dict[str, Any]] = [{} for _ in calls]
        self.statements: list[Statement] = []
        empty = Program(parameters, (), (), ())
        for names, call in zip(self._trials, calls, strict=True):
            exec(empty.definition() + empty.preparation(call), names)

    def add(self, kind: str) -> None:
        for _ in range(_ATTEMPTS):
            statement, parts = self._draw(kind)
            if all(self._runs(part, statement.defines) for part in parts):
                self.statements.append(statement)
                if statement.defines and kind != "near":
                    self._tensors.append(statement.defines)
                return

    def _draw(self, kind: str) -> tuple[Statement, list[str]]:
        """A statement, and the parts of it that must each run."""
        name = f"{APPROXIMATE if kind == 'near' else 'v'}{len(self.statements)}"
        if kind in ("write", "effect"):
            text = self._fill(templates.WRITES if kind == "write" else templates.EFFECTS)
            return Statement(text), [text]
        if kind == "branch":
            return self._draw_branch(name)
        choices = {
            "checked": templates.CHECKED_OPS,
            "near": templates.APPROXIMATE_OPS,
            "read": templates.READS,
        }.get(kind) or self._rng.choice(_EXPRESSIONS)
        text = f"{name} = {self._fill(choices)}"
        return Statement(text, name, must_return=kind == "checked"), [text]

    def _draw_branch(self, name: str) -> tuple[Statement, list[str]]:
        condition = self._fill(templates.CONDITIONS)
        if self._rng.random() < 0.5:
            action = self._fill(self._rng.choice((templates.WRITES, templates.EFFECTS)))
            return Statement(f"if {condition}:\n    {action}"), [condition, action]
        operand = self._tensor()
        left, right = (self._fill(templates.POINTWISE, operand) for _ in range(2))
        text = f"{name} = {left} if {condition} else {right}"
        return Statement(text, name), [left, right, text]

    def _tensor(self) -> str:
        """Recent variables are likelier, which makes chains that fuse."""
        return self._rng.choice(self._rng.choice((self._tensors, self._tensors[-2:])))

    def _fill(self, choices: tuple[str, ...], a: str | None = None) -> str:
        rng = self._rng
        a = a or self._tensor()
        rank = max(self._trials[0][a].dim(), 1)
        return rng.choice(choices).format(
            a=a,
            b=self._tensor(),
            c=self._tensor(),
            d=rng.randrange(-rank, rank),
            e=rng.randrange(rank),
            k=rng.randint(-1, 2),
            s=rng.choice(templates.SCALARS),
            T=rng.choice(schedule.DTYPES),
        )

    def _runs(self, text: str, name: str | None) -> bool:
        for names in self._trials:
            try:
                exec(text, names)
            except (RuntimeError, IndexError, TypeError, ValueError, ArithmeticError):
                return False
            if name in names and names[name].numel() > _MAX_ELEMENTS:
                return False
        return True
