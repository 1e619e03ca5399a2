"""No two C++ types share a name, or the linker would mix their inline functions and templates."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
OPENING = re.compile(r"(?:inline )?namespace ?([\w:]*) \{")
DEFINITION = re.compile(r"(?:struct|class|enum class|enum|union) (\w+)(?: final)?(?: :.*| \{.*)?$")


def linked_types(text):
    """The full names of the types at namespace level, but for those in unnamed namespaces."""
    namespaces = []
    for line in text.splitlines():
        if opening := OPENING.match(line):
            namespaces.append(opening[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (definition := DEFINITION.match(line)) and all(namespaces):
            yield "::".join([*namespaces, definition[1]])


def test_each_type_is_defined_in_one_file():
    files = defaultdict(list)
    for folder in ("symbolic", "compiler", "kernels", "runtime", "tests"):
        for path in [*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cc")]:
            for name in linked_types(path.read_text()):
                files[name].append(str(path.relative_to(ROOT)))
    assert "sirocco::Pass" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
