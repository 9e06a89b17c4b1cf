"""Paths with `~`, and a locale that has only ASCII."""

import io
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TINY_FLAGS, command

from lit_dppo.cli.main import main
from lit_dppo.config import yaml_text
from lit_dppo.paths import user_path

TRACK = f"--env field_envs:Track-v0 {TINY_FLAGS} --workers 0 --steps 64"


@pytest.mark.parametrize(
    "line",
    [
        f"run {TRACK} --out {{}}",
        f"run {TRACK} --config {{}}",
        f"run {TRACK} --init-from {{}}",
        f"run {TRACK} --trainer.default_root_dir {{}}",
        "run --resume {}",
        f"sweep {TRACK} --out {{}}",
        "evaluate {}",
        "play run --video {}.gif",
        "export run --to {}.onnx",
        "plot {} --to curves.png",
        "plot run --to {}.png",
    ],
)
def test_an_unknown_users_home_is_refused(cli, line):
    assert "no home folder is known for ~no-such-user" in cli(line.format("~no-such-user/x"), 2).err
    assert not list(Path().iterdir())


def test_so_is_a_home_that_does_not_exist(cli, monkeypatch):
    monkeypatch.setattr("pwd.getpwnam", lambda _: SimpleNamespace(pw_dir=str(Path.cwd() / "gone")))
    assert "no home folder is known for ~nobody" in cli(f"run {TRACK} --out ~nobody/x", 2).err
    assert not list(Path().iterdir())


def test_a_file_may_begin_with_a_tilde(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    Path("~draft.yaml").touch()
    assert user_path("~draft.yaml") == Path("~draft.yaml")
    assert user_path("~/runs") == Path("/home/someone/runs")


def test_output_that_takes_only_ascii(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr("sys.stdout", output)
    monkeypatch.setattr("sys.stderr", output)
    assert main(["run", "--data.env_kwargs.city", "Zürich 東京", "--print_config"]) == 0
    config = yaml_text.parse(output.buffer.getvalue().decode(), "the output")
    assert config["data"]["env_kwargs"] == {"city": "Zürich 東京"}
    assert main(["Zürich"]) == 2
    assert rb"unknown command Z\xfcrich" in output.buffer.getvalue()


@pytest.mark.long
def test_a_run_under_an_ascii_locale():
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command(f"run {TRACK} --out run", **locale)
    assert "Track" in command("plot run --to é.png", **locale)


def test_a_folder_name_that_the_locale_cannot_read_is_refused(cli):
    name = "Zürich".encode().decode("ascii", "surrogateescape")
    assert "Set PYTHONUTF8=1" in cli(f"run {TRACK} --out {name}", 2).err
    assert not list(Path().iterdir())
    cli(f"run {TRACK} --out run")
    Path("run").rename(name)
    assert "Set PYTHONUTF8=1" in cli(f"plot {name} --to curves.png", 2).err
