"""The wheel that `tools/dev test` made, in a new environment that borrows this one's torch."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from manual import README, ROOT, blocks

# What every manylinux system has.
BASELINE = {"libc", "libm", "libstdc++", "libgcc_s", "libz", "ld-linux-x86-64"}


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    (wheel,) = ROOT.glob(f"dist/*-cp{sysconfig.get_config_var('py_version_nodot')}-*.whl")
    prefix = tmp_path_factory.mktemp("environment")
    venv.create(prefix, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", prefix / "bin/python"
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", "--ignore-installed", wheel)
    (packages,) = prefix.glob("lib/python*/site-packages")
    (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    return prefix


def run_bare(prefix, program, *arguments):
    """With no PATH, and so no compiler."""
    environment = {"PATH": "", "HOME": prefix}
    return run(prefix / "bin" / program, *arguments, cwd=prefix, env=environment)


def test_the_example_of_the_readme(prefix):
    (example,) = (each.text for each in blocks(README) if each.language == "python")
    report = "print(sirocco.stats(), open('/proc/self/maps').read())"
    printed = run_bare(prefix, "python", "-W", "error::UserWarning", "-c", example + report)
    assert re.search(r"'kernel_launches': [1-9].*'breaks': 0", printed)
    assert set(re.findall(r"(\S+)/lib/\S+/libsirocco", printed)) == {str(prefix)}
    assert "libLLVM" not in printed


def test_the_command(prefix):
    assert "merge_steps" in run_bare(prefix, "sirocco", "opt", "--list")


def test_the_binaries_need_only_the_baseline(prefix):
    binaries = [prefix / "bin/sirocco", *prefix.glob("lib/*/site-packages/sirocco/*.so*")]
    assert len(binaries) == 3
    needed = re.findall(r"\(NEEDED\).*\[(.*?)\.so", run("readelf", "--dynamic", *binaries))
    assert set(needed) - BASELINE == {"libsirocco"}


def test_a_type_checker_sees_the_types(prefix, tmp_path):
    """Torch is left out, since it takes long to check."""
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*,numpy.*,sympy.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    code = "import sirocco; reveal_type(sirocco.stats()); reveal_type(sirocco.capture(len)(''))"
    mypy = sys.executable, "-m", "mypy", "--python-executable", prefix / "bin/python"
    printed = run(*mypy, "-c", code, cwd=tmp_path)
    assert re.findall(r'type is "(.*)"', printed.replace("builtins.", "")) == [
        "dict[str, int]",
        "int",
    ]
