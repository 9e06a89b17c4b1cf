"""Runs each page's examples in order, in one folder."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
from forked import Forked
from helpers import ROOT

import lit_dppo

EXAMPLE = re.compile(r"<!-- (?:run|file: (\S+)) -->\n```(\w+)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests" / "fixtures" / "released_examples").glob("*.md"))
BUDGET = re.compile(r"(?<=--steps )\S+")
LARGEST_BRIEF_BUDGET = 1e4


def examples_of(page):
    return EXAMPLE.findall(page.read_text())


def is_still_in_the_manual(released_page):
    """Whether one of today's pages has all of its examples word for word, in the same order."""
    for page in PAGES:
        remaining = iter(examples_of(page))
        if all(example in remaining for example in examples_of(released_page)):
            return True
    return False


def each_page(pages):
    with_examples = [page for page in pages if examples_of(page)]
    return pytest.mark.parametrize("page", with_examples, ids=lambda page: page.name)


def cheaper(line):
    """The command without worker processes or a large budget, and whether the budget was cut."""
    if line.startswith(("run ", "fit ", "sweep ")) and "--workers" not in line:
        line += " --workers 0"
    if line.startswith("play ") and "--max-steps" not in line:
        line += " --max-steps 3"
    budget = BUDGET.search(line)
    if budget and float(budget[0]) > LARGEST_BRIEF_BUDGET:
        return BUDGET.sub("2e3", line), True
    return line, False


@pytest.fixture
def run_examples(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules = []

    def run(page, briefly=False):
        was_cut_short = False
        for file, language, code in examples_of(page):
            if file:
                Path(file).write_text(code)
                if language == "python":
                    modules.append(Path(file).stem)
            elif language == "python":
                # What a policy has learnt can be asserted only after its whole budget.
                program = compile(code, page.name, "exec", optimize=int(was_cut_short))
                exec(program, {"__name__": "__main__"})
            else:
                for line in code.replace("\\\n", "").splitlines():
                    program, arguments = line.split(" ", 1)
                    assert program == "lit-dppo"
                    if briefly:
                        arguments, is_cut = cheaper(arguments)
                        was_cut_short |= is_cut
                    if arguments.startswith("play "):
                        Forked(arguments).finish()  # earlier tests may have left OpenGL contexts
                    else:
                        cli(arguments)

    yield run
    for name in modules:  # another page may have a file of the same name
        sys.modules.pop(name, None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@each_page(PAGES)
def test_examples_on_small_budgets(page, run_examples):
    run_examples(page, briefly=True)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@each_page(PAGES)
def test_examples_as_written(page, run_examples):
    run_examples(page)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@each_page(RELEASED_PAGES)
def test_the_released_examples_keep_running(page, run_examples):
    if is_still_in_the_manual(page):
        pytest.skip("test_examples_as_written runs the same examples")
    run_examples(page)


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
