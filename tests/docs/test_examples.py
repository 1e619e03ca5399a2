"""Runs the manual's examples. Those of a page share a folder and their Python names."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from manual import PAGES, README, ROOT, blocks

GETTING_STARTED = ROOT / "docs/getting-started.md"
BLOCKS = [block for page in PAGES for block in blocks(page)]
USES_THE_COMMAND = re.compile(r"(^|[$|&] )sirocco ", re.MULTILINE)

pytestmark = pytest.mark.filterwarnings("error::sirocco.FallbackWarning")


def shell(script):
    path = f"{ROOT / 'build'}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=os.environ | {"PATH": path, "SIROCCO_CACHE_DIR": os.path.abspath("cache")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout


def run_python(block, names):
    # A traceback then cites the page's own lines.
    exec(compile("\n" * block.line + block.text, str(block.page), "exec"), names)


def run_shell(block, names):
    """The other blocks build and install, which tools/dev does before the tests."""
    if USES_THE_COMMAND.search(block.text):
        shell(block.text)


def run_console(block, names):
    command, expected = block.text.split("\n", 1)
    assert shell(command.removeprefix("$ ")) == expected


def run_dockerfile(block, names):
    for command in re.findall(r"^RUN (.*)", block.text, re.MULTILINE):
        shell(f"export SIROCCO_CACHE_DIR=$PWD/image; {command}")


def run_ir(block, names):
    file = block.file or "example.ir"
    Path(file).write_text(block.text)
    shell(f"sirocco opt --generate-code {file}")


RUNNERS = {
    "python": run_python,
    "sh": run_shell,
    "console": run_console,
    "dockerfile": run_dockerfile,
    "ir": run_ir,
}


def examples(page):
    return [each for each in blocks(page) if each.language in RUNNERS and not each.is_excerpt]


def run(folder, examples):
    names = {"__name__": "example"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        torch.compiler.reset()
        for block in examples:
            RUNNERS[block.language](block, names)


@pytest.fixture(scope="module")
def first_files(tmp_path_factory):
    """Runs the first page, whose files the others use."""
    folder = tmp_path_factory.mktemp("getting-started")
    run(folder, examples(GETTING_STARTED))
    return folder


def test_getting_started(first_files):
    assert {"model.sir", "y.npy"} <= {each.name for each in first_files.iterdir()}


# tests/package runs the README's example, from the wheel.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page not in (README, GETTING_STARTED)],
    ids=lambda page: page.name,
)
def test_page(page, first_files, tmp_path):
    shutil.copytree(first_files, tmp_path, dirs_exist_ok=True)
    first_lines = next(each for each in blocks(GETTING_STARTED) if each.language == "python")
    run(tmp_path, [first_lines, *examples(page)])


@pytest.mark.parametrize("block", [each for each in BLOCKS if each.is_excerpt], ids=str)
def test_an_excerpt_is_in_its_file(block):
    assert "".join(block.text.split()) in "".join((ROOT / block.file).read_text().split())


def test_every_other_block_is_plain_text():
    unchecked = [each for each in BLOCKS if each.language not in RUNNERS and not each.is_excerpt]
    assert [str(x) for x in unchecked if x.language or USES_THE_COMMAND.search(x.text)] == []
