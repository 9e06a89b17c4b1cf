import numpy as np
import pytest
from extra_envs import Counted
from helpers import TINY, logged, train

import lit_dppo


def test_evaluate_gives_what_the_command_prints(evaluate):
    run = train("Pendulum-v1", 64, data=TINY)
    score = lit_dppo.evaluate(run, episodes=3, seed=5)
    assert score == evaluate(run, "--episodes 3 --seed 5") != evaluate(run, "--episodes 3")
    assert score.mean == pytest.approx(np.mean(score.returns))
    assert score.lengths == [200] * 3 and score.success_rate is None


def test_evaluate_takes_another_environment():
    run = train("probe_envs:Endless-v0", 64, data=TINY)
    assert lit_dppo.evaluate(run, episodes=2).returns == [5, 5]
    assert lit_dppo.evaluate(run, env=lambda: Counted("calls"), max_steps=7).mean == 7
    with pytest.raises(ValueError, match="the policy maps"):
        lit_dppo.evaluate(run, env="Pendulum-v1")
    with pytest.raises(ValueError, match="episodes must be a whole number of at least 1"):
        lit_dppo.evaluate(run, episodes=0)


def test_several_runs_play_the_same_episodes_and_report_their_success(evaluate):
    runs = [
        train("probe_envs:Privileged-v0", 64, data=TINY, seed=seed, eval_every=64)
        for seed in (1, 2)
    ]
    first, second = lit_dppo.evaluate(runs, episodes=20)
    assert first.returns == second.returns  # its reward is drawn at the reset
    assert 0 < first.success_rate == np.mean(np.array(first.returns) > 0) < 1
    printed = evaluate(f"{runs[0]} {runs[1]}", "--episodes 20")
    assert printed == [{"run": str(runs[0]), **first}, {"run": str(runs[1]), **second}]
    assert 0 < logged(runs[0], "eval/success_rate")[64] < 1
