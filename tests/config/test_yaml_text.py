from pathlib import Path

import pytest
from helpers import ROOT

from lit_dppo.config import yaml_text

STORED = sorted((ROOT / "tests" / "fixtures").glob("format_[12]_runs/*/config.yaml"))


def test_numbers_are_yaml_1_2_and_booleans_are_yaml_1_1():
    values = yaml_text.parse("[1e6, 1_000, 010, -.5, 1000.0, yes, no, on, off, y, 12:30]", "")
    expected = [1_000_000, 1000, 10, -0.5, 1000.0, True, False, True, False, "y", "12:30"]
    assert repr(values) == repr(expected)


def test_what_is_dumped_is_read_back():
    value = {"shape": (84, (1, 2)), "texts": ["1e6", "010", "no", "2024-01-01", "é"], "lr": 1e-5}
    assert repr(yaml_text.parse(yaml_text.dump(value), "")) == repr(value)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_a_stored_config_is_dumped_as_it_was_written(path: Path):
    """A resume tells a file that was cut short by comparing it with a dump."""
    assert yaml_text.dump(yaml_text.read(path)) == path.read_text()
