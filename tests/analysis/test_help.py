"""`--help`, and mistakes in flags."""

import re

import pytest

from lit_dppo.cli.main import main


@pytest.mark.parametrize("command", ["evaluate", "play", "export", "plot", "check", "sweep"])
def test_every_flag_is_explained_in_whole_sentences(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    explained = re.findall(r"^  (--\S+).*?\s{2,}(\S.*)$", capsys.readouterr().out, re.MULTILINE)
    assert len(explained) >= 3
    for flag, text in explained:
        assert re.fullmatch(r"[A-Z].{10,}\.", text), flag


def test_an_unknown_flag_gets_the_nearest_one(cli):
    assert "Did you mean --episodes?" in cli("evaluate run --episode=3", status=2).err
    assert "zzz. See lit-dppo recipes --help." in cli("recipes zzz", status=2).err
