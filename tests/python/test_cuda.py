"""What only a GPU has. Collected with `--device cuda`."""

import pytest
import torch
from harness import assert_same, check, compiled, relative_error, sample


def chain(x, weight):
    return ((x * 2).tanh() @ weight).softmax(-1)


def arguments():
    return sample(33, 64, device="cuda"), sample(64, 48, device="cuda") / 8


def test_side_streams():
    fast, (x, weight) = compiled(chain), arguments()
    fast(x, weight)
    torch.cuda.synchronize()
    results = []
    for scale, stream in enumerate([torch.cuda.Stream(), torch.cuda.Stream()] * 4):
        with torch.cuda.stream(stream):
            # Work on any other stream would read the input before it is written.
            late = torch.zeros_like(x)
            torch.cuda._sleep(10_000_000)
            late.add_(x, alpha=scale)
            results.append(fast(late, weight))
    torch.cuda.synchronize()
    assert_same(results, [chain(x * scale, weight) for scale in range(8)])


@pytest.mark.parametrize("warm_calls", [1, 10])
def test_the_caller_captures_a_cuda_graph(warm_calls):
    fast, (x, weight) = compiled(chain), arguments()
    for _ in range(warm_calls):
        fast(x, weight)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fast(x, weight)
    for _ in range(3):
        x.normal_()
        fast(*arguments())
        graph.replay()
        assert_same(result, chain(x, weight))


def test_numbers_that_are_assigned_can_be_captured():
    """Torch makes each a tensor on the CPU."""

    def function(x):
        y = x * 2
        y[y > 1] = 0.5
        y[:, 0] = 2
        y[0, 1] = 3
        return y

    x = sample(4, 5, device="cuda")
    fast = check(function, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fast(x)
    x.normal_()
    graph.replay()
    assert_same(result, function(x))


def test_a_graph_that_mixes_devices():
    def function(x, host, scale):
        y = x * scale + (host * 2).cuda()
        back = y.sum(0).cpu() + host[0]
        return y.t().cpu(), back, x[host[:, 0].argmax(0, keepdim=True)], back.cuda() * 2

    args = sample(5, 7, device="cuda"), sample(5, 7), sample()
    fast = check(function, *args)
    for _ in range(5):
        args[1].normal_()
        args[2].normal_()
        assert_same(fast(*args), function(*args))


def test_operands_on_two_devices_are_an_error():
    with pytest.raises(RuntimeError, match=r"(?s)add.*test_cuda\.py"):
        compiled(lambda x, y: x + y)(sample(3, device="cuda"), sample(3))


def test_tf32_follows_torchs_setting():
    fast = compiled(lambda a, b: a @ b)
    a, b = sample(512, 512, device="cuda"), sample(512, 512, device="cuda")
    truth = a.double() @ b.double()
    before = torch.get_float32_matmul_precision()
    errors = []
    try:
        for precision in ("highest", "high", "highest"):
            torch.set_float32_matmul_precision(precision)
            errors.append(relative_error(fast(a, b), truth))
    finally:
        torch.set_float32_matmul_precision(before)
    assert errors[0] == errors[2] < 1e-5 < errors[1] < 1e-2


def test_many_calls_with_moving_inputs_and_fresh_outputs():
    fast = compiled(chain)
    inputs = [arguments() for _ in range(200)]
    outputs = [fast(*each) for each in inputs]
    assert len({each.data_ptr() for each in outputs}) == len(outputs)
    assert_same(outputs, [chain(*each) for each in inputs])


def test_out_of_memory_is_an_error_that_passes():
    def outer(x):
        return x[:, None] * x

    def gram(x):
        product = torch.stack([x, -x], 1) @ torch.stack([x, x * 2])
        return product @ x + product.t() @ x

    small, huge = sample(8, device="cuda"), sample(1 << 20, device="cuda")
    for function in (outer, gram):
        fast = compiled(function, dynamic=True)
        fast(small)
        with pytest.raises(torch.OutOfMemoryError, match="memory"):
            fast(huge)
        assert_same(fast(small), function(small))
