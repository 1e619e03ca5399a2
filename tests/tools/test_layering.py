"""No C++ include points against the layering."""

import posixpath
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PUBLIC = "runtime/include/"
CORE = ("symbolic/", "compiler/", "kernels/", "runtime/")

# What each folder may include. The first that a file lies in decides.
ALLOWED = {
    PUBLIC: (PUBLIC,),
    **{folder: CORE[: i + 1] for i, folder in enumerate(CORE)},
    "python/": (PUBLIC, "python/"),
    "tools/cli/": (PUBLIC, "tools/cli/"),
    "tools/": (*CORE, "tools/"),
    "examples/": (PUBLIC, "examples/"),
}
SUFFIXES = (".h", ".c", ".cc", ".inc")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def resolve(file, name):
    """The repository's file that an include names, or None for another project's."""
    for folder in (posixpath.dirname(file), "", PUBLIC):
        path = posixpath.normpath(posixpath.join(folder, name))
        if (ROOT / path).is_file():
            return path
    return None


def violations(file, text):
    allowed = next(folders for start, folders in ALLOWED.items() if file.startswith(start))
    included = (resolve(file, name) for name in INCLUDE.findall(text))
    return [f"{file} includes {path}" for path in included if path and not path.startswith(allowed)]


@pytest.mark.parametrize("folder", ALLOWED)
def test_includes_follow_the_layering(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in SUFFIXES]
    assert files
    found = [violations(path.relative_to(ROOT).as_posix(), path.read_text()) for path in files]
    assert [line for lines in found for line in lines] == []


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("symbolic/a.cc", '"compiler/plan.h"'),
        ("symbolic/a.cc", '"../compiler/plan.h"'),
        ("kernels/cpu/a.cc", "<sirocco/c_api.h>"),
        ("runtime/a.cc", '"tools/cli/io.h"'),
        ("runtime/include/sirocco/a.h", '"symbolic/ops.h"'),
        ("tools/cli/a.cc", '"symbolic/ops.h"'),
        ("python/src/a.cc", '"runtime/device.h"'),
    ],
)
def test_an_include_against_the_layering_is_found(file, name):
    assert len(violations(file, f"#include <vector>\n#include {name}\n")) == 1
