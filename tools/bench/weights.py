"""Times a captured token with f32, bf16 and int8 weights.

They take turns in one process, since a shared machine's bandwidth drifts between runs.
"""

import argparse
import statistics

import torch

import sirocco
from bench import decode, timing
from bench.case import Call, Case, Sizes

_MODELS = {"135m": decode.llama_135m, "1b": decode.llama_1b}


def _captured(case: Case, sizes: Sizes) -> Call:
    workload = case.workload(sizes, "cpu")
    call = workload.call_of(sirocco.capture(workload.module, strict=True))
    expected = call()  # The call that is recorded runs in eager.
    tolerance = case.tolerance * float(expected.abs().max())
    torch.testing.assert_close(call(), expected, rtol=0, atol=tolerance)
    return call


@torch.no_grad()
def _compare(model: str, sizes: Sizes, rounds: int) -> None:
    build = _MODELS[model]
    cases = [
        Case("decode", "f32", build),
        Case("decode", "bf16", build, torch.bfloat16),
        Case("decode", "int8", lambda sizes: decode.quantized(build(sizes))),
    ]
    calls = [_captured(case, sizes) for case in cases]
    turns = [[timing.time_block(call, 0.1) for call in calls] for _ in range(rounds)]
    for place, case in enumerate(cases):
        seconds = statistics.median(turn[place] for turn in turns)
        speed = statistics.median(turn[0] / turn[place] for turn in turns)
        print(f"{model:5} {case.name:5} {seconds * 1e3:7.2f} ms {speed:5.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench-weights", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=_MODELS, default=list(_MODELS), help="1b needs 13 GB")
    add("--rounds", type=int, default=25)
    add("--small", action="store_true", help="shrink the models, to try the benchmark itself")
    arguments = parser.parse_args()
    for model in arguments.models:
        _compare(model, Sizes(None, arguments.small), arguments.rounds)


if __name__ == "__main__":
    main()
