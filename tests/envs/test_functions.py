"""`--env module:function` works as the function does, and a checkpoint cannot name just any."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from batched_envs import Counting
from helpers import TINY, TINY_FLAGS, assert_same_result, checkpoint, command, logged, train
from PIL import Image

import lit_dppo
from lit_dppo.envs import naming, trust
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import UsageError

MODULE = """
from __future__ import annotations

import functools
from pathlib import Path
from shutil import rmtree

import gymnasium as gym
from gymnasium import make as imported_factory
from report_envs import Wage


def make(length=10):
    return gym.wrappers.TimeLimit(Wage(), length)


def open_ended(**kwargs):
    return make(**kwargs)


short = functools.partial(make, 4)


def annotated(length=10) -> gym.Env[int, int]:
    return make(length)


def pendulum():
    return gym.make("Pendulum-v1")


def clean_up(path):
    rmtree(path)


def clean_up_all(path, **options) -> None:
    rmtree(path)
"""
DOUBLED = {"class_path": "extra_envs.Doubled", "init_args": {}}


def forget(monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(naming, "_remembered", {})
    monkeypatch.setattr(trust, "_seen_in_this_process", [])
    sys.modules.pop("mine", None)


@pytest.fixture(autouse=True)
def mine(monkeypatch, tmp_path):
    Path("mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    forget(monkeypatch)
    yield
    sys.modules.pop("mine", None)


def become_another_user(monkeypatch):
    forget(monkeypatch)
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("other_state").absolute()))


def forge(run, name, kwargs):
    saved = checkpoint(run)
    saved["env"] |= {"name": name, "kwargs": kwargs}
    saved["data"] |= {"env": name, "env_kwargs": kwargs}
    torch.save(saved, "forged.ckpt")
    Path("victim").mkdir(exist_ok=True)


@pytest.mark.slow
def test_a_name_trains_and_resumes_as_the_function_does(cli, monkeypatch):
    flags = f"""--env mine:make --env-kwargs '{{"length": 7}}' {TINY_FLAGS} --workers 0"""
    cli(f"run {flags} --steps 128 --trainer.max_epochs 1 --out named")
    become_another_user(monkeypatch)  # a run folder's config.yaml is trusted
    cli("run --resume named --trainer.max_epochs 9")
    from mine import make

    assert_same_result("named", train(make, 128, env_kwargs={"length": 7}, data=TINY))
    assert set(logged("named", "rollout/return").values()) == {7}
    assert "problems: 0" in cli("check --env mine:make --steps 20").out


@pytest.mark.parametrize(
    ("name", "kwargs", "length"),
    [("mine.py:make", {}, 10), ("mine:open_ended", {"length": 3}, 3), ("mine:short", {}, 4)],
)
def test_later_commands_need_no_flag(name, kwargs, length, monkeypatch):
    run = train(name, 64, env_kwargs=kwargs, data=TINY)
    forget(monkeypatch)
    assert lit_dppo.evaluate(run).mean == length
    forget(monkeypatch)
    tuned = train(None, 64, init_from=run, data=TINY)
    assert set(logged(tuned, "rollout/return").values()) == {length}
    record = Path(os.environ["XDG_STATE_HOME"], "lit_dppo", "trusted_functions.txt")
    assert record.read_text() == f"{Path('mine.py').resolve()}:{name.partition(':')[2]}\n"


@pytest.mark.long
def test_ranks_workers_and_a_new_process_find_it(cli):
    flags = f"""--env mine:make --env-kwargs '{{"length": 7}}' {TINY_FLAGS} --steps 64"""
    cli(f"fit {flags} --devices 2 --workers 2 --out run")
    assert json.loads(command("evaluate run --json"))["mean"] == 7


def test_play_sets_the_render_mode_where_a_function_takes_none(cli):
    run = train("mine:pendulum", 64, data=TINY)
    cli(f"play {run} --max-steps 2 --video clip.gif")
    assert Image.open("clip.gif").size == (320, 320)
    with pytest.raises(UsageError, match="mine:make cannot render as human"):
        EnvSpec("mine:make").make(render_mode="human")


@pytest.mark.parametrize(
    "builder", [lambda **kwargs: Counting(**kwargs), lambda **kwargs: Counting(kwargs["num_envs"])]
)
def test_an_open_ended_function_that_misses_num_envs_gets_it(builder):
    assert EnvSpec.of(builder).make_batch(3).num_envs == 3


def test_a_bad_kwarg_of_an_open_ended_function_is_named():
    with pytest.raises(UsageError, match=r"mine:open_ended: TypeError: .*'width' \(mine.py"):
        EnvSpec("mine:open_ended", {"width": 3}).inspect()


@pytest.mark.slow
def test_another_user_must_name_it_once_which_keeps_its_settings(cli, evaluate, monkeypatch):
    run = train("mine:make", 64, env_kwargs={"length": 7}, data=TINY | {"wrappers": [DOUBLED]})
    become_another_user(monkeypatch)
    assert "--env mine:make" in cli(f"evaluate {run}", status=2).err
    assert evaluate(run, "--env mine:make")["mean"] == 14
    forget(monkeypatch)
    assert evaluate(run)["mean"] == 14
    assert evaluate(run, "--env mine:annotated")["mean"] == 20  # another name: other kwargs
    tuned = train("mine:make", 64, init_from=run, data=TINY)
    assert evaluate(tuned)["mean"] == 14


def test_an_annotation_counts_in_the_users_own_files_only():
    trust.require_trusted("mine:annotated")
    with pytest.raises(UsageError, match="--env mine:imported_factory"):
        trust.require_trusted("mine:imported_factory")


def test_a_function_of_the_same_name_in_another_file_is_not_trusted(monkeypatch):
    EnvSpec("mine:make").inspect()
    forget(monkeypatch)
    Path("other").mkdir()
    Path("other/mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path("other").absolute())
    with pytest.raises(UsageError, match="--env mine:make"):
        trust.require_trusted("mine:make")


def test_naming_a_function_that_builds_no_environment_does_not_vouch_for_it():
    Path("scratch").mkdir()
    with pytest.raises(UsageError, match="gave a NoneType"):
        EnvSpec("mine:clean_up", {"path": "scratch"}).inspect()
    with pytest.raises(UsageError, match="asks to call"):
        trust.require_trusted("mine:clean_up")


def test_a_record_that_cannot_be_written_is_a_warning(monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("mine.py").absolute()))
    EnvSpec("mine:make").inspect()
    assert "later commands need --env mine:make" in capsys.readouterr().err
    trust.require_trusted("mine:make")


@pytest.mark.parametrize(
    "line",
    [
        "evaluate forged.ckpt",
        "play forged.ckpt --video clip.gif",
        "run --init-from forged.ckpt --steps 64 --workers 0",
        "run --resume forged.ckpt --steps 128",
    ],
)
@pytest.mark.slow
def test_a_checkpoint_cannot_name_any_function(line, cli):
    run = train("mine:make", 64, data=TINY)
    victim = {"path": "victim"}
    passed_as_an_argument = naming.to_plain(sys.modules["mine"].clean_up)
    forgeries = {
        "os:system": {"command": "rmdir victim"},
        "shutil:rmtree": victim,
        "mine:rmtree": victim,
        "mine:clean_up": victim,
        "mine:clean_up_all": victim,
        "mine.clean_up": victim,
        passed_as_an_argument: victim,
    }
    for name, kwargs in forgeries.items():
        forge(run, name, kwargs)
        assert name in cli(line, status=2).err
        assert Path("victim").exists(), name


@pytest.mark.slow
def test_load_and_export_call_nothing(cli):
    forge(train("mine:make", 64, data=TINY), "mine:clean_up", {"path": "victim"})
    lit_dppo.load("forged.ckpt").act([0.0])
    cli("export forged.ckpt --to policy.pt2")
    assert Path("victim").exists()
