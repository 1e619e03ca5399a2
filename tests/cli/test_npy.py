"""The command reads and writes .npy files as NumPy does."""

import struct
from pathlib import Path

import numpy as np
import pytest
import torch

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class Flip(torch.nn.Module):
    def forward(self, *tensors):
        return tuple(tensor.flip(0) for tensor in tensors)


def sample(dtype):
    return (np.arange(24).reshape(2, 3, 4) * 37 % 101 - 37).astype(dtype)


@pytest.fixture(scope="module")
def flips(save, tmp_path_factory):
    inputs = [torch.from_numpy(sample(dtype)) for dtype in DTYPES]
    return save(tmp_path_factory.mktemp("flips"), Flip(), *inputs)


@pytest.mark.parametrize(
    ("order", "endian", "version"), [("C", "<", 1), ("F", "<", 2), ("C", ">", 3), ("F", ">", 1)]
)
def test_every_dtype_order_and_version(command, flips, order, endian, version):
    for dtype in DTYPES:
        array = sample(dtype).astype(np.dtype(dtype).newbyteorder(endian), order=order)
        with open(f"{dtype}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(version, 0))
    command("run", flips, *(f"{d}.npy" for d in DTYPES), *(f"-oout-{d}.npy" for d in DTYPES))
    for dtype in DTYPES:
        np.testing.assert_array_equal(np.load(f"out-{dtype}.npy"), sample(dtype)[::-1], strict=True)


def test_bfloat16_scalars_and_empty_arrays(command, save, tmp_path):
    class Each(torch.nn.Module):
        def forward(self, half, scalar, empty):
            return half * 2, scalar + 1, empty + 1

    half = torch.tensor([1.5, -3], dtype=torch.bfloat16)
    model = save(tmp_path, Each(), half, torch.tensor(2), torch.ones(0, 3))
    np.save("half.npy", half.view(torch.int16).numpy().view("V2"))
    np.save("scalar.npy", np.int64(7))
    np.save("empty.npy", np.ones((0, 3), "f4"))
    call = "run", model, "half.npy", "scalar.npy", "empty.npy"
    assert "bf16[2]\n[3, -6]\n" in command(*call)
    command(*call, "-o", "a.npy", "-o", "b.npy", "-o", "c.npy")
    assert np.load("a.npy").view("i2").tolist() == (half * 2).view(torch.int16).tolist()
    assert (np.load("b.npy").tolist(), np.load("c.npy").shape) == (8, (0, 3))


def npy(descr="'<f4'", shape="(2,)", data=bytes(8), version=b"\1\0", more=""):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}{more}}}\n"
    return b"\x93NUMPY" + version + struct.pack("<H", len(header)) + header.encode() + data


DAMAGED = {
    "not a .npy file": b"",
    "cut short: it has 10 of the 56 bytes of its header": npy()[:20],
    "cut short: it has 7 of the 8 bytes of its data": npy()[:-1],
    "has 8 of the 4000000000000000 bytes": npy(shape=f"({10**15},)"),
    "goes on after the 8 bytes": npy() + b"\0",
    "version 4.0": npy(version=b"\4\0"),
    "longer than 64 KiB": npy(version=b"\2\0"),
    "dtype is '<c8'": npy("'<c8'"),
    "dtype is '|O'": npy("'|O'"),
    "dtype is a structure": npy("[('a', '<f4')]"),
    "expected a size, got '-2": npy(shape="(-2,)"),
    "more than 16 axes": npy(shape=str((1,) * 17)),
    "more than 2^59 elements": npy(shape=f"(0, {2**40}, {2**40})"),
    "gives 'shape' twice": npy(more=", 'shape': ()"),
}


@pytest.mark.parametrize("error", DAMAGED)
def test_a_damaged_file_is_refused(command, model, error):
    Path("x.npy").write_bytes(DAMAGED[error])
    message = command.fails("run", model, "x.npy")
    assert message.startswith("sirocco: x.npy: ") and error in message
