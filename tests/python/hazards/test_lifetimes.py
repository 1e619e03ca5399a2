"""Outputs stay intact, and memory is given back."""

import gc
import weakref

import pytest
import torch
from harness import assert_same, counting, sample
from torch import nn

pytestmark = pytest.mark.usefixtures("no_grad")


def test_outputs_outlive_a_thousand_sizes_and_are_freed(front_end, device):
    fast = front_end(lambda x: (x + 1).softmax(0) * 2)
    for size in (2, 3):
        fast.check(sample(size, device=device))
    inputs = [sample(size, device=device) for size in range(4, 1004)]
    with counting() as counts:
        outputs = [fast.served(x) for x in inputs]
    assert counts["kernels_compiled"] == 0
    assert_same(torch.cat(outputs), torch.cat(list(map(fast.eager, inputs))))
    references = [weakref.ref(each) for each in inputs + outputs]
    del inputs, outputs
    assert not any(reference() is not None for reference in references)


def test_an_output_outlives_its_function(front_end, device):
    fast, x = front_end(lambda x: (x * 2).t()[1:]), sample(4, 5, device=device)
    output = fast.warm(x)
    del fast
    torch.compiler.reset()
    front_end(lambda x: (x * 3).t()[1:]).warm(x)
    assert_same(output, (x * 2).t()[1:])


def test_models_that_are_built_and_dropped(front_end, device):
    """There are more of them than Dynamo would compile for."""
    x, references = sample(2, 8, device=device), []
    for _ in range(12):
        model = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).to(device)
        front_end(model).check(x)
        references += map(weakref.ref, (model, model[0].weight, model[0].weight.untyped_storage()))
    del model
    gc.collect()
    assert not any(reference() is not None for reference in references)
