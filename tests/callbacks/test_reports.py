"""Evaluation, checkpoints, TensorBoard and the progress display."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, TINY, TINY_FLAGS, checkpoint, logged, summary, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_dppo
from lit_dppo.analysis.curves import read_scalars
from lit_dppo.resume import last_checkpoint as saving


def test_best_is_the_best_evaluation():
    run = train("Pendulum-v1", 640, data=TINY, eval_every=128, model={"lr": 0.03})
    scores = logged(run, "eval/return")
    assert list(scores) == [128, 256, 384, 512, 640]
    assert checkpoint(run, "best")["progress"]["env_steps"] == max(scores, key=scores.get)


def test_an_environment_that_never_ends_does_not_hang_evaluation(cli):
    run = train("probe_envs:Probe", 64, data=TINY, eval_every=None)
    assert logged(run, "eval/length") == {64: 1000}
    printed = cli(f"evaluate {run} --episodes 1")
    assert "10,000.00" in printed.out and "cut off" in printed.err


def test_checkpoints_come_first_then_by_the_clock_then_last(monkeypatch):
    written = []
    monkeypatch.setattr(lit_dppo.Run, "save", lambda run, _: written.append(run.progress.iteration))
    train("Pendulum-v1", 256, data=TINY)
    monkeypatch.setattr(saving, "_INTERVAL_SECONDS", -99)
    run = train("Pendulum-v1", 256, data=TINY)
    assert written == [1, 4, 4, 1, 2, 3, 4, 4]
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["resume-4.pkl"]


def test_what_tensorboard_and_the_summary_hold():
    trainer = {"callbacks": ["lit_dppo.WeightHistograms"]}
    settings = {"model": {"log_std_init": -0.5}, "data": {"rollout_steps": 64}}
    run = train("Hopper-v5", 4000, eval_every=None, trainer=trainer, seed=7, **settings)
    assert run == Path("lightning_logs/version_0")
    scalars = read_scalars(run)
    names = [
        "policy_loss",
        "value_loss",
        "kl",
        "clip_fraction",
        "entropy",
        "explained_variance",
        "lr",
    ]
    others = ["rollout/return", "time/collect", "time/learn", "info/reward_forward"]
    for tag in [f"train/{name}" for name in names] + others:
        assert list(scalars[tag]) == [2048, 4096], tag
    assert scalars["train/entropy"][2048] == pytest.approx(3 * (1.4189 - 0.5), abs=0.05)
    assert scalars["eval/final_return"] == scalars["eval/return"]
    tags = EventAccumulator(str(run)).Reload().Tags()
    assert "weights/actor.head.weight" in tags["histograms"]
    assert "config/text_summary" in tags["tensors"]

    result = summary(run)
    expected = {
        "status": "finished",
        "env": "Hopper-v5",
        "seed": 7,
        "env_steps": 4096,
        "world_size": 1,
    }
    assert expected.items() <= result.items()
    assert result["steps_per_second"] == pytest.approx(4096 / result["seconds"])


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    arguments = f"run --env Pendulum-v1 --steps 2000 --workers 0 {TINY_FLAGS}".split()
    subprocess.run([COMMAND, *arguments], stdout=theirs, check=True)
    shown = os.read(ours, 100_000).decode()
    assert re.search(
        r"\r100%\|.*\| 2,048 steps \| [\d,]+ steps/s \| return -[\d,.]+ \| 00:00 left", shown
    )


def test_an_evaluation_that_keeps_crashing_costs_no_training(cli):
    printed = cli("run --env extra_envs:Picky --steps 1 --workers 0 --out run")
    assert "eval failed" in printed.out and "AssertionError" in printed.err
    assert summary("run")["status"] == "finished" and checkpoint("run")["epoch"] == 1
