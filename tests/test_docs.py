"""Runs each page's examples in order, in one folder."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import ROOT, command

import lit_dppo

EXAMPLE = re.compile(r"<!-- (?:run|file: (\S+)) -->\n```(\w+)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.slow
def test_examples(page, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for file, language, code in EXAMPLE.findall(page.read_text()):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, {"__name__": "__main__"})
        else:
            for line in code.replace("\\\n", "").splitlines():
                assert line.startswith("lit-dppo ")
                # Earlier tests may have left OpenGL contexts in this process.
                (command if line.startswith("lit-dppo play") else cli)(line.split(" ", 1)[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]()
    assert (ROOT / "docs" / "reference.md").read_text() == page, "run `make docs`"


@pytest.mark.parametrize("name", lit_dppo.__all__)
def test_a_public_name_is_documented_whole(name):
    page, thing = (ROOT / "docs" / "reference.md").read_text(), getattr(lit_dppo, name)
    assert f"### `lit_dppo.{name}`" in page
    if hasattr(thing, "Settings") or inspect.isfunction(thing):
        assert [
            key for key in inspect.signature(thing).parameters if f"| `{key}` |" not in page
        ] == []
    ours = [cls for cls in getattr(thing, "__mro__", []) if cls.__module__.startswith("lit_dppo")]
    members = {key for cls in ours for key in vars(cls) if key[0] != "_" and key != "Settings"}
    attributes = set(re.findall(r"^ +(\w+): ", inspect.getdoc(thing), re.MULTILINE))
    assert [key for key in members - attributes if not inspect.getdoc(getattr(thing, key))] == []
