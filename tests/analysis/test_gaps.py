import json

import gymnasium as gym
import numpy as np
import pytest
from helpers import TINY, train
from robots import SMALL

import lit_dppo


class Plank(gym.Env):
    """It falls off at the third step if the plank is narrow, and sways as much as the wind."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    gap_figures = {
        "sway": lit_dppo.GapFigure("m", limit=1),
        "load": lit_dppo.GapFigure(is_peak=True),
    }

    def __init__(self, wind=0.5, narrow=False, essential=("wind",)):
        self.wind, self.narrow, self.essential = wind, narrow, essential

    def gaps(self):
        changes = {"wind": {"wind": 2.0}, "narrow": {"narrow": True}}
        return {name: lit_dppo.Gap(own, name in self.essential) for name, own in changes.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        fell = self.narrow and self.steps == 3
        info = {"sway": self.wind, "load": self.steps}
        return np.zeros(1, np.float32), 1.0, fell, self.steps == 5, info


@pytest.fixture
def plank(monkeypatch):
    registration = gym.envs.registration.EnvSpec("Plank-v0", Plank)
    monkeypatch.setitem(gym.registry, "Plank-v0", registration)
    return train("Plank-v0", 64, data=TINY, model=SMALL, out="run")


def test_any_environment_can_offer_gaps(plank, cli, evaluate):
    result = evaluate(plank, "--gaps --episodes 2")
    rows = [(s["gap"], s["mean"], s["falls"], s["figures"], s["problems"]) for s in result["gaps"]]
    assert rows == [
        ("none", 5, 0, {"sway": 0.5, "load": 5}, []),
        ("wind", 5, 0, {"sway": 2, "load": 5}, ["sway"]),
        ("narrow", 3, 2, {"sway": 0.5, "load": 3}, ["falls"]),
    ]
    assert result["ready"] is False

    def lines(**kwargs):
        return cli(f"evaluate {plank} --gaps --env-kwargs '{json.dumps(kwargs)}'").out.splitlines()

    assert " ".join(lines()[-2].split()) == "narrow 10 of 10 0.50 3.00 3.00 <- falls"
    assert lines()[-1] == "Do not try it on hardware. It fails with: wind."
    assert lines(essential=[])[-1].endswith("try on hardware. Keep it away from: wind; narrow.")
    assert lines(essential=[], wind=3)[-1].endswith("it fails even with no gap.")


@pytest.mark.parametrize("flags", ["--episodes 4", "--max-steps 2"])
def test_a_short_trial_cannot_pass(plank, evaluate, flags):
    easy = """--gaps --env-kwargs '{"essential": []}'"""
    assert evaluate(plank, easy)["ready"] is True
    assert evaluate(plank, f"{easy} {flags}")["ready"] is None


def test_without_limits_there_is_no_verdict_and_without_gaps_it_is_refused(plank, cli, monkeypatch):
    monkeypatch.setattr(Plank, "gap_figures", {})
    assert cli(f"evaluate {plank} --gaps").out.splitlines()[-1].startswith("No verdict")
    monkeypatch.delattr(Plank, "gaps")
    assert "Plank-v0 offers none" in cli(f"evaluate {plank} --gaps", status=2).err


@pytest.mark.slow
def test_a_robot_that_only_stands_is_kept_off_hardware(evaluate):
    kwargs = {"terrain": "rough", "command": [0.8, 0, 0]}
    run = train("Quadruped-v0", 64, data=TINY, model=SMALL, env_kwargs=kwargs)
    result = evaluate(run, "--gaps --episodes 1 --max-steps 10")
    scores = {score["gap"]: score for score in result["gaps"]}
    assert result["ready"] is False and "speed_error" in scores["none"]["problems"]
    assert scores["none"]["kwargs"] == {"terrain": "flat"}
    assert [*scores["none"]["figures"]] == ["speed_error", "turn_error", "peak_torque", "foot_slip"]
    # So soon, no shove has come, no motor is at its limit, and the robot is still on a landing.
    del scores["shoves of 1 m/s"], scores["motors at 80%"], scores["slope of 10 degrees"]
    del scores["joint damping 0.1"]  # as in its file
    errors = [score["figures"]["speed_error"] for score in scores.values()]
    assert len(set(errors)) == len(scores) == 11
