"""Runs many programs, and keeps count."""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace

from differential.generator import generate
from differential.program import Program
from differential.runner import Front, Outcome, run
from differential.shrinker import shrink


@dataclass
class Campaign:
    front: Front
    shrinks: bool = True
    programs: int = 0
    calls: int = 0
    raised: int = 0
    replays: int = 0
    breaks: Counter[str] = field(default_factory=Counter)

    def check(self, seed: int) -> str | None:
        """Gives a report if the seed's program differs from eager."""
        with warnings.catch_warnings(action="ignore"):
            program = generate(seed)
            outcome = run(program, self.front)
            self._count(outcome)
            if outcome.difference is None:
                return None
            program = replace(program, calls=program.calls[: outcome.calls])
            if self.shrinks:
                program, outcome = self._shrink(program, outcome)
        assert outcome.difference is not None
        kind, detail = outcome.difference
        return f"# Seed {seed}, call {outcome.calls}: {kind}: {detail}\n{program}"

    def _count(self, outcome: Outcome) -> None:
        self.programs += 1
        self.calls += outcome.calls
        self.raised += outcome.raised
        self.replays += outcome.replays
        if outcome.last_break:
            self.breaks[outcome.last_break.partition(" at <program>")[0]] += 1

    def _shrink(self, program: Program, outcome: Outcome) -> tuple[Program, Outcome]:
        def fails_alike(candidate: Program) -> bool:
            nonlocal outcome
            found = run(candidate, self.front)
            if found.difference and outcome.difference:
                if found.difference.kind != outcome.difference.kind:
                    return False
                outcome = found
            return found.difference is not None

        return shrink(program, fails_alike), outcome

    def __str__(self) -> str:
        totals = (
            f"{self.programs} programs made {self.calls} calls: "
            f"{self.replays} ran compiled code, and {self.raised} raised in eager."
        )
        breaks = (f"  {count} x {reason}" for reason, count in self.breaks.most_common(10))
        return "\n".join([totals, *breaks])
