"""What the manual names exists, and it names what users need."""

import inspect
import re
import subprocess

import pytest

import sirocco
from manual import PAGES, README, ROOT, prose

MANUAL = "\n".join(page.read_text() for page in PAGES)


def output(*command):
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths(page):
    text = prose(page)
    links = re.findall(r"\]\((?!https:)([^)]+)\)", re.sub(r"`[^`]*`", "", text))
    assert [link for link in links if not leads_somewhere(page, link)] == []
    folders = "cmake|compiler|examples|kernels|python|runtime|symbolic|tests|tools"
    paths = re.findall(rf"`((?:{folders})/[\w./*]*)[` ]", text)
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README.read_text()
    ] == []


def test_the_commands_of_tools_dev():
    known = re.findall(r"^  ([a-z-]+) ", output("tools/dev", "--help"), re.MULTILINE)
    assert set(re.findall(r"tools/dev ([a-z-]+)", MANUAL)) - set(known) == set()


def test_every_environment_variable_is_described():
    read = set(re.findall(r'"(SIROCCO_\w+)"', (ROOT / "runtime/environment.cc").read_text()))
    assert read
    assert read - set(re.findall(r"SIROCCO_\w+", MANUAL)) == set()


def test_the_table_of_passes():
    table = re.findall(r"^\| `([a-z_]+)` \|", prose(ROOT / "docs/passes.md"), re.MULTILINE)
    source = (ROOT / "compiler/pipeline.cc").read_text()
    assert set(table) == set(re.findall(r'^ +"([a-z_]+)",$', source, re.MULTILINE))


@pytest.mark.parametrize("name", sirocco.__all__)
def test_a_public_name_has_docstrings(name):
    """mypy sees to the annotations."""
    value = getattr(sirocco, name)
    members = vars(value) if inspect.isclass(value) else {}
    methods = [each for key, each in members.items() if key[0] != "_" and hasattr(each, "__get__")]
    assert [each for each in (value, *methods) if not each.__doc__] == []
    # A dataclass without one is given its signature.
    assert not value.__doc__.startswith(f"{name}(")
