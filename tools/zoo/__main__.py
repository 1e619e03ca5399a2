"""Runs real models through both front ends, with `strict`, and compares them with eager."""

import argparse
import sys
import traceback

import torch
import transformers

from zoo import catalog, trial


def _cell(model: catalog.Model, front_end: str, sizes: int) -> tuple[str, bool]:
    try:
        result = trial.run(model, front_end, sizes)
    except Exception as error:
        traceback.print_exc()
        return f"FAILED: {type(error).__name__}", False
    verdict = "" if result.matches else "WRONG: "
    return f"{verdict}{result.difference:.1e}, {result.graphs}, {result.launches}", result.matches


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev models", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="TEXT", help="only models whose name holds one of these")
    add("--through", nargs="+", choices=trial.FRONT_ENDS, default=list(trial.FRONT_ENDS))
    add("--device", type=torch.device, default="cpu")
    add("--tiny", action="store_true", help="use the tests' configurations, with random weights")
    add("--sizes", type=int, default=1, help="how many sizes of input to try")
    arguments = parser.parse_args()
    for text in arguments.names:
        if not any(text in name for name in catalog.NAMES):
            parser.error(f"no model's name holds {text!r}; there are {', '.join(catalog.NAMES)}")
    if arguments.sizes < 1:
        parser.error("--sizes must be at least 1")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("Difference from eager over the largest element, graphs compiled, launches in a call\n")
    print(f"| Model | {' | '.join(arguments.through)} |\n|---|{'---|' * len(arguments.through)}")
    passed = True
    for name in catalog.NAMES:
        if any(text in name for text in arguments.names or [name]):
            model = catalog.build(name, arguments.tiny).to(arguments.device)
            cells = [_cell(model, each, arguments.sizes) for each in arguments.through]
            print(f"| {name} | {' | '.join(text for text, _ in cells)} |", flush=True)
            passed &= all(matches for _, matches in cells)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
