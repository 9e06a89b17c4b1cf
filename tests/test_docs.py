"""Runs each page's examples in order, in one folder."""

import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT

EXAMPLE = re.compile(r"<!-- (?:run|file: (\S+)) -->\n```(\w+)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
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
                cli(line.removeprefix("lit-dppo "))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
