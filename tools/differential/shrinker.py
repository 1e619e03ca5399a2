"""Cuts a failing program down to a few lines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from differential.program import Program

_VARIABLE = re.compile(r"\b[xv]\d+\b")


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    """Gives a program that still fails, and that no single cut leaves failing."""
    while True:
        start = program
        for cuts in (_without_a_call, _without_a_statement, _without_a_result, _without_an_input):
            position = 0
            while position < len(candidates := list(cuts(program))):
                if fails(candidates[position]):
                    program = candidates[position]
                else:
                    position += 1
        if program == start:
            return program


def _without[T](items: tuple[T, ...], index: int) -> tuple[T, ...]:
    return items[:index] + items[index + 1 :]


def _without_a_call(program: Program) -> Iterator[Program]:
    calls = program.calls
    for i in range(len(calls)):
        yield replace(program, calls=_without(calls, i))


def _without_a_result(program: Program) -> Iterator[Program]:
    for i in range(len(program.results)):
        yield replace(program, results=_without(program.results, i))


def _without_a_statement(program: Program) -> Iterator[Program]:
    """Its readers take one of its operands instead."""
    for i, statement in reversed(list(enumerate(program.statements))):
        rest = _without(program.statements, i)
        name = statement.defines
        if name is None:
            yield replace(program, statements=rest)
            continue
        operands = [each for each in _VARIABLE.findall(statement.text) if each != name]
        for operand in dict.fromkeys(operands or ["x0"]):
            renamed = (replace(s, text=re.sub(rf"\b{name}\b", operand, s.text)) for s in rest)
            results = dict.fromkeys(operand if r == name else r for r in program.results)
            yield replace(program, statements=tuple(renamed), results=tuple(results))


def _without_an_input(program: Program) -> Iterator[Program]:
    lines = [each.text for each in program.statements]
    text = " ".join([*lines, *program.results])
    # The first stays, since the others may be views of it.
    for i, name in list(enumerate(program.parameters))[1:]:
        if not re.search(rf"\b{name}\b", text):
            calls = (replace(c, arguments=_without(c.arguments, i)) for c in program.calls)
            yield replace(program, parameters=_without(program.parameters, i), calls=tuple(calls))
