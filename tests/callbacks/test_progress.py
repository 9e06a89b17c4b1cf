"""The progress bar, and the plain lines that a log gets in its place."""

import contextlib
import math
import os
import pty
import re

import pytest
from helpers import TINY, train
from probe_envs import Probe

import lit_dppo
from lit_dppo.digits import three_digits


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.00123456, "0.00123"),
        (12.3456, "12.3"),
        (-0.5, "-0.500"),
        (6279.4, "6,279"),
        (-150.6, "-151"),
        (99.96, "100"),
        (0, "0.00"),
        (1.234e-7, "1.23e-07"),
        (4.567e15, "4.57e+15"),
        (math.nan, "nan"),
    ],
)
def test_figures_have_three_significant_digits(value, text):
    assert three_digits(value) == text


class Paying(Probe):
    def __init__(self, reward):
        self.reward = reward

    def outcome(self, action):
        return self.reward, True


def train_with_other_returns_in_evaluation(**options):
    data = TINY | {"eval_env_kwargs": {"reward": 6279}}
    return train(Paying, 128, env_kwargs={"reward": 0.00123}, data=data, eval_every=128, **options)


RETURNS = "training return (noisy, exploring) 0.00123 | evaluation return 6,279"


def test_a_log_gets_plain_lines_that_name_both_returns(capsys):
    train_with_other_returns_in_evaluation()
    first, last = capsys.readouterr().out.splitlines()
    assert first.startswith(" 50% | 64 steps | ")
    assert first.endswith(" left | training return (noisy, exploring) 0.00123")
    assert re.match(r"100% \| 128 steps \| [\d,.]+ steps/s \| ", last)
    assert last.endswith(f" | 00:00 left | {RETURNS}")


def test_a_terminal_of_80_columns_gets_a_bar_with_nothing_cut_off(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    ours, theirs = pty.openpty()
    freeze = lit_dppo.FilterFreeze(episode_limit=1)
    with open(theirs, "w") as terminal, contextlib.redirect_stdout(terminal):
        train_with_other_returns_in_evaluation(trainer={"callbacks": [freeze]})
        shown = os.read(ours, 100_000).decode()
    os.close(ours)
    assert re.search(r"\r100%\|.*\| 128 steps \| [\d,.]+ steps/s \| 00:00 left", shown)
    assert f"\r{RETURNS}" in shown
    assert "\robservation normalisation fading" in shown


def test_evaluate_shows_a_small_score(cli):
    run = train(Paying, 64, env_kwargs={"reward": 0.00123}, data=TINY)
    assert ": 0.00123 +- 0.00 over 1 episodes" in cli(f"evaluate {run} --episodes 1").out
