import gymnasium as gym
import pytest
from helpers import TINY, assert_same_result, logged, train

import lit_dppo
from lit_dppo.analysis.diagnosis import diagnose
from lit_dppo.envs.spec import EnvSpec

DATA = {"num_envs": 10, "rollout_steps": 100}
FEW_UPDATES = {"hidden_sizes": [8], "epochs": 1, "minibatch_size": 1000}
WAYS = {
    "ordinary": ("report_envs:Level-v0", None),
    "vector": ("batched_envs:vectorized", {"id": "Level-v0", "mode": "SameStep"}),
    "task": ("own_tasks:Level", None),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_training_rises_with_the_budget_across_a_resume_and_evaluation_is_at_the_top(way, capsys):
    env, kwargs = WAYS[way]
    options = {"env_kwargs": kwargs, "data": DATA, "model": FEW_UPDATES, "eval_every": 1000}
    run = train(env, 5000, trainer={"max_epochs": 2}, **options)
    lit_dppo.train(resume=run, trainer={"max_epochs": 100})
    assert list(logged(run, "rollout/return").values()) == pytest.approx([0, 2, 4, 6, 8])
    assert set(logged(run, "eval/return").values()) == {10} == {lit_dppo.evaluate(run).mean}
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_resume_is_exact_under_overlap():
    options = {"data": TINY | {"overlap": True}, "workers": 2}
    whole = train("report_envs:Level-v0", 384, out="whole", **options)
    stopped = train(
        "report_envs:Level-v0", 384, out="stopped", trainer={"max_epochs": 3}, **options
    )
    lit_dppo.train(resume=stopped, trainer={"max_epochs": 100})
    assert_same_result(whole, stopped)


class AtReset(gym.RewardWrapper):
    def set_progress(self, fraction):
        self.fraction = fraction

    def reset(self, **options):
        self.level = self.fraction  # so it must have been told before its first reset
        return super().reset(**options)

    def reward(self, reward):
        return self.level


@pytest.mark.slow
def test_a_wrapper_is_told_before_its_first_reset_in_training_check_and_play(cli, capsys):
    run = train("Pendulum-v1", 64, data=TINY | {"wrappers": [AtReset]}, eval_every=64)
    assert set(logged(run, "eval/return").values()) == {200}
    assert "Replacing" not in capsys.readouterr().err
    assert "problem" not in [
        finding.level for _, finding in diagnose(EnvSpec.of("Pendulum-v1", {}, [AtReset]), 20)
    ]
    assert "return 5.0" in cli(f"play {run} --max-steps 5 --video clip.gif").err


@pytest.mark.slow
def test_eval_env_kwargs_reach_evaluation_the_gate_and_play_but_not_training(cli):
    data = DATA | {"eval_env_kwargs": {"max_episode_steps": 25}}
    trainer = {"callbacks": [lit_dppo.EvaluationGate(target=5)]}
    run = train(
        "report_envs:Wage-v0", 3000, data=data, model=FEW_UPDATES, eval_every=1000, trainer=trainer
    )
    assert set(logged(run, "rollout/return").values()) == {10}
    assert set(logged(run, "eval/return").values()) == {25} == {lit_dppo.evaluate(run).mean}
    assert lit_dppo.evaluate(run, env_kwargs={"max_episode_steps": 3}).mean == 3
    run = train("Pendulum-v1", 64, data=TINY | {"eval_env_kwargs": {"max_episode_steps": 4}})
    assert "in 4 steps" in cli(f"play {run} --video clip.gif").err


def test_bad_eval_env_kwargs_are_refused_at_the_start():
    with pytest.raises(ValueError, match=r"data.eval_env_kwargs cannot be used.*gravity"):
        train("Pendulum-v1", 64, data={"eval_env_kwargs": {"gravity": 1}})
    other = {"exclude_current_positions_from_observation": False}
    with pytest.raises(ValueError, match=r"observation is a Box of shape \(12,\)"):
        train("Hopper-v5", 64, data={"eval_env_kwargs": other})
