"""The disk cache, shared by processes."""

import re
import subprocess

import pytest


@pytest.fixture
def start(command, model):
    """Calls the model in a new process, and returns how many kernels it compiled and loaded."""

    def start(**environment):
        printed = command("bench", model, "--calls", "1", **environment)
        return tuple(map(int, re.search(r"(\d+) compiled, (\d+) from", printed).groups()))

    return start


def test_a_second_process_compiles_only_what_is_damaged(command, start, cache):
    kernels, hits = start()
    assert kernels > 1 and hits == 0
    assert start() == (0, kernels)
    assert start(SIROCCO_CACHE_MB="0") == (kernels, 0)
    entry = next(cache.iterdir())
    entry.write_bytes(entry.read_bytes()[:-100])
    assert start() == (1, kernels - 1)
    assert start() == (0, kernels)


def test_processes_fill_one_folder_at_once(command, model, start, cache):
    call = [command.path, "bench", model, "--calls", "1"]
    processes = [subprocess.Popen(call, stdout=subprocess.DEVNULL) for _ in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    assert start() == (0, len(list(cache.iterdir())))


def test_a_folder_that_cannot_be_made_only_misses(start, model):
    assert start(SIROCCO_CACHE_DIR=f"{model}/cache")[1] == 0


def test_the_subcommand(command, start, cache, tmp_path):
    kernels, _ = start()
    assert f"folder   {cache}\nentries  {kernels}\n" in command("cache")
    assert f"entries  {kernels}\n" in command("cache", "trim", "1")
    (cache / "notes.txt").touch()
    assert "entries  0\n" in command("cache", "clear")
    assert [file.name for file in cache.iterdir()] == ["notes.txt"]
    unset = {"SIROCCO_CACHE_DIR": "", "HOME": "/home/a"}
    assert command("cache", "dir", **unset, XDG_CACHE_HOME="") == "/home/a/.cache/sirocco\n"
    assert command("cache", "dir", **unset, XDG_CACHE_HOME="/xdg") == "/xdg/sirocco\n"
