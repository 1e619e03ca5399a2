"""A build that lacks Debian's packages says which to install."""

import re
import subprocess

import pytest

from manual import ROOT

# Options under which CMake does not find each.
HIDING = {
    "dpkg-dev": "SIROCCO_DPKG_SOURCE=",
    "protobuf-compiler": "SIROCCO_PROTOC=",
    "nlohmann-json3-dev": "CMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON",
    "libcli11-dev": "CMAKE_DISABLE_FIND_PACKAGE_CLI11=ON",
    "llvm-22-dev": "SIROCCO_LLVM_CONFIG=absent",
    "zlib1g-dev": "SIROCCO_ZLIB=",
    "libzstd-dev": "SIROCCO_STATIC_ZSTD=",
}


def asked_for(text):
    return re.search(r"apt-get install (.*)", text)[1].split()


def configure(folder, *settings):
    command = ["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *(f"-D{x}" for x in settings)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    return asked_for(done.stderr)


@pytest.mark.parametrize("packages", [["llvm-22-dev"], list(HIDING)], ids=["one", "all"])
def test_the_missing_ones_are_named(packages, tmp_path):
    assert configure(tmp_path, *map(HIDING.get, packages)) == packages


def test_without_a_compiler_the_list_is_the_manuals(tmp_path):
    manual = asked_for((ROOT / "docs/getting-started.md").read_text())
    assert configure(tmp_path, "CMAKE_CXX_COMPILER=") == manual == ["g++", *HIDING]
