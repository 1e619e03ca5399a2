"""Compares Sirocco with eager PyTorch on random programs, and shrinks those that differ."""

import argparse
import faulthandler
import gc
import sys
import time

import torch

from differential.campaign import Campaign
from differential.runner import Capture, Compile


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev differ", description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to run")
    parser.add_argument("--seed", type=int, default=0, help="the first program's; the rest follow")
    parser.add_argument("--seconds", type=float, help="stop after this much CPU time")
    parser.add_argument("--compile", action="store_true", help="use torch.compile, not capture")
    parser.add_argument("--no-shrink", action="store_true", help="print failures as they are")
    parser.add_argument("--verbose", action="store_true", help="print each seed, to find a crash")
    options = parser.parse_args()

    faulthandler.enable()
    torch.set_num_threads(1)
    gc.freeze()  # Each full collection would otherwise walk all of torch.
    campaign = Campaign(Compile if options.compile else Capture, shrinks=not options.no_shrink)
    failed, start = [], time.process_time()
    for seed in range(options.seed, options.seed + options.programs):
        if options.seconds and time.process_time() - start > options.seconds:
            break
        if options.verbose:
            print(f"# Running seed {seed}", flush=True)
        if report := campaign.check(seed):
            failed.append(seed)
            print(report, flush=True)
    print(campaign)
    print(f"These seeds differ from eager: {failed}" if failed else "None differs from eager.")
    return 1 if failed or not campaign.replays else 0


sys.exit(main())
