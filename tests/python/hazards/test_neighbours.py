"""Libraries that carry their own LLVM, Abseil or protobuf work before and after Sirocco."""

import importlib.util

import pytest
from harness import run_python

# Each imports its library, and makes it parse or compile. llvmlite is the LLVM that Numba uses.
NEIGHBOURS = {
    "triton": """
import tempfile, triton
with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
    print("module { tt.func public @nothing() { tt.return } }", file=file, flush=True)
    kernel = triton.compile(file.name, triton.backends.compiler.GPUTarget("cuda", 80, 32))
assert ".entry nothing" in kernel.asm["ptx"]
""",
    "llvmlite": """
import ctypes, llvmlite.binding as binding
binding.initialize_native_target(), binding.initialize_native_asmprinter()
module = binding.parse_assembly("define i32 @seven() { ret i32 7 }")
machine = binding.Target.from_default_triple().create_target_machine()
engine = binding.create_mcjit_compiler(module, machine)
engine.finalize_object()
assert ctypes.CFUNCTYPE(ctypes.c_int)(engine.get_function_address("seven"))() == 7
""",
    "jax": """
import jax
assert jax.jit(lambda x: x * 2 + 1)(3.0) == 7
""",
    "onnxruntime": """
import numpy, onnx.parser, onnxruntime
model = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> f (float[1] x) => (float[1] y) { y = Neg(x) }'
)
session = onnxruntime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])
assert session.run(None, {"x": numpy.float32([-7])})[0] == 7
""",
}

# Dynamo imports Triton, so only capture can come before it.
CAPTURE = """
import tempfile, torch, sirocco
def function(x):
    return (x * 2).sin()
x, fast = torch.rand(5), sirocco.capture(function, strict=True)
fast(x)
torch.testing.assert_close(fast(x), function(x))
assert sirocco.stats()["kernels_compiled"] == sirocco.stats()["kernel_launches"] == 1
"""

# It compiles anew through both front ends, and writes and reads protobuf.
AGAIN = """
x = x.double()
fast(x)
with tempfile.NamedTemporaryFile(suffix=".sir") as file:
    sirocco.save(fast, file.name)
    torch.testing.assert_close([fast(x), sirocco.load(file.name)(x)], [function(x)] * 2)
torch.testing.assert_close(torch.compile(function, backend="sirocco")(x[:3]), function(x[:3]))
assert (sirocco.stats()["kernels_compiled"], sirocco.stats()["kernel_launches"]) == (3, 4)
"""


@pytest.mark.parametrize("order", ["before", "after"])
def test_neighbours(order, device, tmp_path):
    # A GPU machine need not have them all.
    names = [each for each in NEIGHBOURS if device.type == "cpu" or importlib.util.find_spec(each)]
    neighbours = "".join(NEIGHBOURS[name] for name in names)
    parts = (neighbours, CAPTURE, AGAIN) if order == "before" else (CAPTURE, neighbours, AGAIN)
    run_python(
        "".join(parts), SIROCCO_CACHE_MB="0", JAX_PLATFORMS="cpu", TRITON_CACHE_DIR=str(tmp_path)
    )
