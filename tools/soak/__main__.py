"""Calls models from many threads, at many sizes, and fails if an answer is wrong or memory grows.

Each round builds models, calls them through sirocco.capture and torch.compile, and drops them.
"""

import argparse
import faulthandler
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

import sirocco
from soak.footprint import Footprint, find_growth, use_one_heap
from soak.rounds import run_round


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="the first half are the warm-up")
    parser.add_argument("--calls", type=int, default=5000, help="in each round")
    parser.add_argument("--sizes", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    if options.rounds < 2 or min(options.calls, options.sizes, options.threads) < 1:
        parser.error("it takes at least two rounds, and one call, size and thread")

    faulthandler.enable()
    use_one_heap()
    # In eager, oneDNN makes machine code for each size, and keeps it.
    torch.backends.mkldnn.set_flags(False)
    footprints, wrong = [], 0
    with ThreadPoolExecutor(options.threads) as pool:
        for number in range(options.rounds):
            wrong += run_round(number, options.calls, options.sizes, pool)
            footprints.append(Footprint.measure())
            print(f"{(number + 1) * options.calls:9,} calls: {footprints[-1]}", flush=True)
    stats = sirocco.stats()
    print(", ".join(f"{name} {count:,}" for name, count in stats.items()))

    problems = find_growth(footprints)
    if wrong:
        problems.append(f"{wrong:,} answers differ from eager's")
    if stats["kernel_launches"] < options.rounds * options.calls:
        problems.append("too few of the calls ran compiled code")
    print("; ".join(problems) or "Every answer matches eager's, and memory is flat.")
    return 1 if problems else 0


sys.exit(main())
