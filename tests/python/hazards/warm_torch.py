"""Does torch's slow imports once, in the process that others are forked from."""

import pytest  # noqa: F401
import torch

torch.set_num_threads(1)  # A child cannot use OpenMP once its parent has.
torch.compile(lambda x: (x * 2).sum(), backend="aot_eager")(torch.ones(2))
torch.compiler.reset()
