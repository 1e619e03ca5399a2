import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test works in its own folder, and starts with an empty disk cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIROCCO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SIROCCO_CACHE_MB", raising=False)
    return tmp_path / "cache"


class Command:
    path = Path(__file__).parents[2] / "build" / "sirocco"

    def __call__(self, *arguments, stdin=b"", **environment):
        """Returns what a run that succeeds has printed."""
        done = self.run(arguments, stdin, environment)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode(errors="surrogateescape")

    def fails(self, *arguments, stdin=b"", status=1):
        """Returns the message."""
        done = self.run(arguments, stdin, {})
        assert (done.returncode, done.stdout) == (status, b"")
        return done.stderr.decode()

    def run(self, arguments, stdin, environment):
        """What it prints is text if `stdin` is."""
        return subprocess.run(
            [self.path, *arguments],
            input=stdin,
            text=isinstance(stdin, str),
            capture_output=True,
            env=os.environ | environment,
        )


@pytest.fixture
def command():
    return Command()


def _save(folder, module, *inputs, **options):
    import torch

    import sirocco

    sirocco.save(torch.export.export(module, inputs, **options), folder / "model.sir")
    return folder / "model.sir"


@pytest.fixture(scope="session")
def save():
    return _save


@pytest.fixture(scope="session")
def layer():
    import torch

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(3, 5)

        def forward(self, x, shift):
            scores = self.linear(x) + shift
            return {"odds": scores.softmax(-1), "best": scores.argmax(-1)}

    torch.manual_seed(0)
    return Layer().requires_grad_(False)


@pytest.fixture(scope="session")
def model(layer, tmp_path_factory):
    """The file of `layer`, for any number of rows."""
    import torch

    sizes = {"x": {0: torch.export.Dim("rows")}, "shift": None}
    inputs = torch.ones(4, 3), torch.ones(5)
    return _save(tmp_path_factory.mktemp("model"), layer, *inputs, dynamic_shapes=sizes)
