"""Draws a program's inputs, and how they and Python's state change from call to call."""

import dataclasses
import random
from dataclasses import dataclass

from differential import templates
from differential.prelude import LAYOUTS
from differential.program import Call

_NAMES = ("float64", "float16", "bfloat16", "int64", "int64", "int32", "int8", "uint8", "bool")
DTYPES = tuple(f"torch.{name}" for name in (*["float32"] * 7, *_NAMES))
_SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 17, 33)
_NUMBERS = ("0", "1", "2", "3", "-4", "7", "1.0", "2.5", "0.1", "-0.0", "True")
_SHAPES = ("", "i", "j", "j", "ij", "ij", "ij", "ij", "jk", "ji", "i1", "1j", "kij", "k1j")
_OVERLAPS = ("x0", "x0[...]", "x0.transpose(0, -1)", "x0[..., :1]", "x0[-1:]")


@dataclass(frozen=True)
class Input:
    axes: str  # A letter names a size that changes.
    dtype: str
    layout: str
    overlap: str | None = None  # If set, this view of the first input is passed instead.

    def text(self, sizes: dict[str, int], seed: int) -> str:
        shape = tuple(sizes.get(axis, 1) for axis in self.axes)
        return self.overlap or f'sample({shape}, {self.dtype}, "{self.layout}", {seed})'


@dataclass(frozen=True)
class Scene:
    """All that a call's arguments are drawn from."""

    inputs: tuple[Input, ...]
    sizes: dict[str, int]
    number: str

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*(f"x{i}" for i in range(len(self.inputs))), "n")

    def call(self, rng: random.Random, *changes: str) -> Call:
        tensors = (each.text(self.sizes, rng.randrange(100)) for each in self.inputs)
        return Call(changes, (*tensors, self.number))


def first_scene(rng: random.Random) -> Scene:
    usual = rng.choice(DTYPES)
    inputs = tuple(
        Input(
            rng.choice([each for each in _SHAPES if i or each]),
            rng.choice((usual, rng.choice(DTYPES))),
            rng.choice(("dense", rng.choice(LAYOUTS))),
        )
        for i in range(rng.randint(1, 3))
    )
    return Scene(inputs, {axis: rng.choice(_SIZES[1:-2]) for axis in "ijk"}, rng.choice(_NUMBERS))


def draw_calls(rng: random.Random, first: Scene, source: str) -> tuple[Call, ...]:
    """Each scene is called twice, so that what one call records the next can replay."""
    changes = [each for key, some in templates.CHANGES.items() if key in source for each in some]
    if rng.random() < 0.1:
        changes += templates.MODE_CHANGES
    scene = first
    calls = [scene.call(rng), scene.call(rng)]
    for _ in range(rng.randint(2, 5)):
        if changes and rng.random() < 0.3:
            calls.append(scene.call(rng, rng.choice(changes)))
        else:
            scene = _vary(rng, scene)
            calls.append(scene.call(rng))
        calls.append(scene.call(rng))
    calls.append(first.call(rng))
    # No guard holds for a list that keeps growing.
    drain = ("log = []",) if "log.append" in source and rng.random() < 0.9 else ()
    return tuple(Call(drain + call.changes, call.arguments) for call in calls)


def _vary(rng: random.Random, scene: Scene) -> Scene:
    kind = rng.choice((*["size"] * 6, "number", "number", "layout", "dtype", "overlap", "overlap"))
    if kind == "number":
        return dataclasses.replace(scene, number=rng.choice(_NUMBERS))
    inputs = list(scene.inputs)
    i = rng.randrange(len(inputs))
    if kind == "layout":
        inputs[i] = dataclasses.replace(inputs[i], layout=rng.choice(LAYOUTS), overlap=None)
    elif kind == "dtype":
        inputs[i] = dataclasses.replace(inputs[i], dtype=rng.choice(DTYPES), overlap=None)
    elif kind == "overlap" and len(inputs) > 1:
        inputs[i or 1] = dataclasses.replace(inputs[i or 1], overlap=rng.choice(_OVERLAPS))
    else:
        drawn = {axis: rng.choice(_SIZES) for axis in rng.sample("ijk", rng.randint(1, 3))}
        return dataclasses.replace(scene, sizes=scene.sizes | drawn)
    return dataclasses.replace(scene, inputs=tuple(inputs))
