"""`sirocco run`, `bench` and `explain`, as a user runs them."""

import io
import json
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file


@pytest.fixture
def expected(layer):
    x, shift = torch.linspace(-2, 2, 21).view(7, 3), torch.linspace(1, 0, 5)
    np.save("x.npy", x)
    np.save("shift.npy", shift)
    save_file({"shift": shift, "x": x}, "both.safetensors")
    save_file({"anything": x}, "lone.safetensors")
    save_file({"a": x, "b": shift}, "other.safetensors")
    return layer(x, shift)


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy shift.npy",
        "shift=shift.npy x=x.npy",
        "x.npy shift=both.safetensors",
        "both.safetensors",
        "lone.safetensors shift.npy --threads 3 --device cpu",
        "- shift.npy",
    ],
)
def test_inputs_go_by_position_or_name(command, model, expected, inputs):
    stdin = Path("x.npy").read_bytes()
    command("run", model, "-o", "out.safetensors", *inputs.split(), stdin=stdin)
    torch.testing.assert_close(load_file("out.safetensors"), expected)


def test_outputs_go_in_order_by_name_or_to_the_screen(command, model, expected):
    call = "run", model, "both.safetensors"
    command(*call, "-o", "odds.npy", "-o", "best.npy")
    np.testing.assert_allclose(np.load("odds.npy"), expected["odds"], rtol=1e-5)
    piped = command(*call, "-o", "best=-").encode(errors="surrogateescape")
    assert piped == Path("best.npy").read_bytes()
    assert np.load(io.BytesIO(piped)).tolist() == expected["best"].tolist()
    odds, best = command(*call).removeprefix("odds: f32[7, 5]\n").split("best: i64[7]\n")
    assert json.loads(best) == expected["best"].tolist()
    assert np.array_equal(np.float32(json.loads(odds)), np.load("odds.npy"))
    np.save("long.npy", np.zeros((2000, 3), "f4"))
    assert command("run", model, "long.npy", "shift.npy").count("...") == 2


def test_constants(command, save, tmp_path):
    class Scaled(torch.nn.Module):
        def forward(self, x, count, scale, flag, mode):
            return x * scale + count if flag and mode == "fast" else x

    model = save(tmp_path, Scaled(), torch.ones(2), -3, 0.5, True, "fast")
    np.save("x.npy", np.float32([1, 2]))
    printed = command("run", model, "x.npy", "count=-3", "scale=0.5", "flag=true", "mode=fast")
    assert printed.endswith("[-2.5, -2]\n")
    assert "scale" in command.fails("run", model, "x.npy", "scale=0.25")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("x.npy", "shift"),
        ("shift.npy x.npy", "f32[5]"),
        ("x.npy bias=shift.npy", "bias"),
        ("x.npy missing.npy", "cannot read missing.npy: No such file"),
        ("x.npy .", "cannot read .: Is a directory"),
        ("x.npy /dev/zero", "/dev/zero: expected a .npy file"),
        ("other.safetensors", "holds a, b, but the model takes x, shift"),
        ("both.safetensors -o out.npy", "room for 1, but the model gave odds, best"),
        ("both.safetensors -o worst=out.npy", "names worst, but the model gave odds, best"),
        ("both.safetensors -o out.txt", "end its name in .npy or .safetensors"),
        ("both.safetensors -o best=no/out.npy", "cannot write no/out.npy"),
        ("both.safetensors --device tpu", "no device 'tpu'"),
    ],
)
def test_errors_name_their_cause(command, model, expected, arguments, error):
    assert error in command.fails("run", model, *arguments.split())


def test_usage(command, model):
    for subcommand in ("run", "bench", "explain", "opt"):
        assert subcommand in command("--help")
        assert f"Examples:\n  sirocco {subcommand} " in command(subcommand, "--help")
    assert "explain" in command.fails(status=2)
    assert "walk" in command.fails("walk", status=2)
    assert "--threads" in command.fails("run", model, "--threads", "0", status=2)


def test_the_wheel_installs_the_native_command(model, expected):
    installed = Path(sysconfig.get_path("scripts"), "sirocco")
    assert installed.read_bytes().startswith(b"\x7fELF")
    subprocess.run([installed, "run", model, "both.safetensors", "-o", "best=b.npy"], check=True)
    assert np.load("b.npy").tolist() == expected["best"].tolist()


def traced_names(path):
    trace = json.loads(Path(path).read_text())
    return [event["name"] for event in trace["traceEvents"]]


def test_a_trace_is_written_even_if_the_call_fails(command, model, expected):
    command("run", model, "both.safetensors", "--trace", "good.json")
    assert "lower" in traced_names("good.json")
    command.fails("run", model, "x.npy", "--trace", "bad.json")
    assert "lower" not in traced_names("bad.json")


def test_bench_makes_up_inputs_or_takes_them(command, model, expected):
    made_up = command("bench", model, "--calls", "5")
    assert re.search(r"\ncalls +5\nfastest +[\d.]+ .s\nmedian", made_up)
    assert "median" in command("bench", model, "both.safetensors", "--seconds", "0")


def test_explain(command, model):
    report = command("explain", model)
    assert "shift" in report and "matmul" in report
    assert command("explain", model, "--show", "dot").startswith("digraph")
    assert ".entry matmul" in command("explain", model, "--show", "code", "--device", "cuda")
    command("explain", model, "--show", "graph", "-o", "model.ir")
    assert "launch(" in command("opt", "model.ir")
    assert "only variants 0 to 0" in command.fails("explain", model, "--variant", "1")
