"""Evaluation, checkpoints, TensorBoard and the summary."""

from pathlib import Path

import pytest
from helpers import ROOT, TINY, checkpoint, summary, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_dppo
from lit_dppo.analysis.curves import read_scalars
from lit_dppo.checkpoint.migrations.summaries import read_summary
from lit_dppo.resume import last_checkpoint as saving


def test_checkpoints_come_first_then_by_the_clock_then_last(monkeypatch):
    written = []
    monkeypatch.setattr(lit_dppo.Run, "save", lambda run, _: written.append(run.progress.iteration))
    train("Pendulum-v1", 256, data=TINY)
    monkeypatch.setattr(saving, "_INTERVAL_SECONDS", -99)
    run = train("Pendulum-v1", 256, data=TINY)
    assert written == [1, 4, 4, 1, 2, 3, 4, 4]
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["resume-4.pkl"]


@pytest.mark.slow
def test_what_tensorboard_and_the_summary_hold():
    trainer = {"callbacks": ["lit_dppo.WeightHistograms"]}
    settings = {"model": {"log_std_init": -0.5}, "data": {"num_envs": 4, "rollout_steps": 256}}
    run = train("Hopper-v5", 2000, eval_every=None, trainer=trainer, seed=7, **settings)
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
        assert list(scalars[tag]) == [1024, 2048], tag
    assert scalars["train/entropy"][1024] == pytest.approx(3 * (1.4189 - 0.5), abs=0.05)
    assert scalars["eval/final_return"] == scalars["eval/return"]
    tags = EventAccumulator(str(run)).Reload().Tags()
    assert "weights/actor.head.weight" in tags["histograms"]
    assert "config/text_summary" in tags["tensors"]

    result = summary(run)
    expected = {
        "status": "finished",
        "env": "Hopper-v5",
        "seed": 7,
        "env_steps": 2048,
        "world_size": 1,
    }
    assert expected.items() <= result.items()
    assert result["steps_per_second"] == pytest.approx(2048 / result["seconds"])


def test_a_summary_of_format_1_has_todays_keys():
    today = read_summary(train("Pendulum-v1", 64, data=TINY))
    stored = read_summary(ROOT / "tests/fixtures/format_1_runs/td3_replay")
    assert stored.keys() == today.keys()
    assert (today["iterations"], stored["iterations"], stored["env_steps"]) == (1, 2, 256)


def test_an_evaluation_that_keeps_crashing_costs_no_training(cli):
    printed = cli("run --env extra_envs:Picky --steps 1 --workers 0 --out run")
    assert "evaluation failed" in printed.out and "AssertionError" in printed.err
    assert summary("run")["status"] == "finished" and checkpoint("run")["epoch"] == 1
