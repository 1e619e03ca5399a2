import os
import tempfile

import pytest
import torch

pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cpu", "cuda"), default="cpu", help="where to run")


def pytest_ignore_collect(collection_path, config):
    # These two use no GPU, and need downloads that a GPU machine may not have.
    cpu_only = "test_pretrained", "test_neighbours"
    other = "test_cuda" if config.getoption("device") == "cpu" else cpu_only
    return True if collection_path.name.startswith(other) else None


def pytest_configure(config):
    # What earlier runs compiled must not change this one's counts.
    cache = tempfile.TemporaryDirectory(prefix="sirocco-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["SIROCCO_CACHE_DIR"] = cache.name
    config.addinivalue_line("filterwarnings", "error::sirocco.FallbackWarning")


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def exact_f32():
    """On a GPU, convolutions use TF32 by default."""
    settings = torch.backends.cudnn.conv
    usual, settings.fp32_precision = settings.fp32_precision, "ieee"
    yield
    settings.fp32_precision = usual
