"""Sums up a run, for the terminal and for docs/conformance.md."""

import textwrap

import torch

from conformance.entries import Outcome, Settings

_COMPILED, _PARTLY, _ON_HOST, _NOT_RUN = (
    "With no host call",
    "With a host call for some dtypes or arguments",
    "Always with a host call",
    "With no sample that eager runs on the CPU in these dtypes",
)


def _groups(outcomes: dict[str, Outcome]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {each: [] for each in (_COMPILED, _PARTLY, _ON_HOST, _NOT_RUN)}
    for name, outcome in sorted(outcomes.items()):
        if outcome.on_host:
            groups[_PARTLY if outcome.compiled else _ON_HOST].append(name)
        else:
            groups[_COMPILED if outcome.compiled else _NOT_RUN].append(name)
    return groups


def summary(outcomes: dict[str, Outcome]) -> str:
    counts = {title: len(names) for title, names in _groups(outcomes).items()}
    counts["With a wrong result or a crash"] = sum(bool(x.failures) for x in outcomes.values())
    rows = [f"| {title} | {count} |" for title, count in counts.items()]
    return "\n".join([f"| Entries | {len(outcomes)} |", "|---|---|", *rows])


def page(outcomes: dict[str, Outcome], settings: Settings) -> str:
    groups = _groups(outcomes)
    samples = sum(each.compiled + len(each.on_host) for each in outcomes.values())
    sections = [
        "# Conformance",
        f"<!-- Made by `tools/dev conformance --samples {settings.samples} --seed {settings.seed} "
        "--page docs/conformance.md`. -->",
        f"These are the entries of `op_db`, the operator database of torch {torch.__version__}, "
        f"run on the CPU through `{settings.front_end}` and "
        f"[held to eager](numerics.md#how-it-is-checked). "
        f"Each had up to {settings.samples} contiguous "
        f"samples and {settings.samples} others in each of {', '.join(settings.dtypes)}: "
        f"{samples} in all. Here a break counts as a host call.",
        summary(outcomes),
    ]
    for title in (_PARTLY, _ON_HOST):
        names = ", ".join(f"`{name}`" for name in groups[title])
        sections += [f"## {title}", textwrap.fill(names, 100, break_on_hyphens=False)]
    return "\n\n".join(sections) + "\n"
