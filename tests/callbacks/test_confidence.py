"""The gate's certificate, on scores with rare and costly falls."""

import numpy as np
import pytest
from helpers import checkpoint, summary, train
from probe_envs import Probe

import lit_dppo
from lit_dppo.callbacks.gate_rules import GateRules, Stage, lower_bound

FALL = -100.0


def is_certified(rules, random, walk, falls, tries=30):
    """Whether any of so many snapshots passes, which all walk equally well."""
    confirmations = 0
    for _ in range(tries):
        scores, stage = [], Stage.SCREENING
        while stage in (Stage.SCREENING, Stage.CONFIRMING):
            count = rules.next_wave(len(scores))
            scores += np.where(
                random.random(count) < falls, FALL, random.normal(walk, 2, count)
            ).tolist()
            stage = rules.stage(scores, FALL, confirmations + 1)
        if stage is Stage.SOLVED:
            return True
        confirmations += bool(rules.confirmation(scores))
    return False


def pass_rate(confidence, walk, falls, runs=100):
    rules, random = GateRules(300, 310, confidence=confidence), np.random.default_rng(0)
    return np.mean([is_certified(rules, random, walk, falls) for _ in range(runs)])


@pytest.mark.parametrize(("walk", "falls"), [(312, 0.03), (320, 0.048), (340, 0.092)])
def test_a_policy_just_below_the_target_is_rarely_certified_however_often_it_tries(walk, falls):
    assert 299 < walk + falls * (FALL - walk) < 300
    assert pass_rate(0.95, walk, falls) <= 0.05
    assert pass_rate(None, walk, falls) > 0.5


def test_a_good_policy_is_certified():
    assert pass_rate(0.95, walk=318, falls=0.01, runs=30) > 0.9


def test_the_bound_by_hand():
    # For equal scores, the gambler's wealth at the bound is the mean of four plain powers.
    bound = lower_bound([310.0] * 100, floor=-100, risk=0.025)
    wealth = np.mean(
        [(1 + stake * (410 / (bound + 100) - 1)) ** 100 for stake in (0.2, 0.5, 0.8, 0.95)]
    )
    assert wealth == pytest.approx(40) and 285 < bound < 295


class Walker(Probe):
    def __init__(self, walk, falls):
        self.walk, self.falls = walk, falls

    def outcome(self, action):
        walked = self.np_random.normal(self.walk)
        return FALL if self.np_random.random() < self.falls else walked, True


def gated(walk, falls, **options):
    gate = lit_dppo.EvaluationGate(target=300, stop_when_solved=True, rest_ratio=0, **options)
    kwargs = {"walk": walk, "falls": falls}
    data = {"num_envs": 4, "rollout_steps": 2}  # 100 iterations, with a wave of episodes in each
    model = {"hidden_sizes": [], "epochs": 1, "optimizer": "adam"}
    return train(
        Walker, 800, env_kwargs=kwargs, data=data, model=model, trainer={"callbacks": [gate]}
    )


@pytest.mark.slow
def test_a_pass_is_recorded_and_printed_with_its_interval_and_tries(capsys):
    verdict = checkpoint(gated(312, 0.03), "solved")["gate"]
    low, high = verdict["ci95"]
    assert low < verdict["mean"] < high and verdict["tries"] >= 1
    said = capsys.readouterr().err
    assert f"after {verdict['tries']} tr" in said and f"{low:.1f} to {high:.1f}" in said


@pytest.mark.slow
def test_confidence_holds_back_that_pass_but_not_a_sound_one(capsys):
    assert summary(gated(312, 0.03, confidence=0.95))["status"] == "finished"
    verdict = checkpoint(gated(318, 0.005, confidence=0.95), "solved")["gate"]
    assert 300 < verdict["lower_bound"] < verdict["mean"] and len(verdict["scores"]) >= 100
    assert "With 95% confidence" in capsys.readouterr().err
