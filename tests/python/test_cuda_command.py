"""A file that was recorded on the CPU, replayed on the GPU by the command."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import safetensors.torch
import torch
import transformers
from harness import relative_error

import sirocco

# Beside the package in a build or a bundle, and otherwise among the environment's scripts.
FOLDERS = f"{Path(sirocco.__file__).parents[1] / 'bin'}:{sysconfig.get_path('scripts')}"


@torch.no_grad()
def test_the_command_replays_a_file_on_the_gpu(tmp_path):
    config = transformers.BertConfig(
        vocab_size=97, num_hidden_layers=2, num_attention_heads=4, hidden_size=64
    )
    model = transformers.BertModel(config).eval()
    fast = sirocco.capture(lambda ids: model(ids).last_hidden_state, strict=True)
    for shape in ((2, 9), (3, 14)):
        fast(torch.randint(97, shape))
    sirocco.save(fast, tmp_path / "model.sir")
    ids = torch.randint(97, (5, 21))
    safetensors.torch.save_file({"ids": ids}, tmp_path / "in.safetensors")
    arguments = "run model.sir in.safetensors -o out.safetensors --device cuda --trace trace.json"
    subprocess.run(
        [shutil.which("sirocco", path=FOLDERS), *arguments.split()], cwd=tmp_path, check=True
    )
    (actual,) = safetensors.torch.load_file(tmp_path / "out.safetensors").values()
    assert relative_error(actual, model(ids).last_hidden_state) < 1e-5
    assert "cuda:0" in (tmp_path / "trace.json").read_text()
