"""Goals that are relabelled in hindsight."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from goal_envs import Line, demonstrate
from helpers import CPU, TINY, TINY_SAC, checkpoint, job_and_snapshot, train

import lit_dppo
from lit_dppo.data.hindsight import Hindsight
from lit_dppo.data.replay import Replay
from lit_dppo.data.shaping import Shaping
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.worker import Worker


def filled(env="Line", size=100, steps=8, rollouts=1, **kwargs):
    """A replay of two copies, and what relabels it."""
    name = f"goal_envs:{env}"
    job, snapshot = job_and_snapshot(name, envs=2, steps=steps, kwargs=kwargs)
    replay = Replay(size, 2, job.architecture, 0, CPU)
    hindsight = Hindsight(EnvSpec(name, kwargs).inspect().goals, job.architecture.observations)
    worker = Worker(job)
    for _ in range(rollouts):
        replay.add(TensorSegment.of(worker.collect(snapshot)))
        hindsight.observe(replay, 2 * steps)
    return replay, hindsight


def relabelled(replay, hindsight, row, future, n_step=3):
    """The goal, the sum of rewards, the discount and the place that follows, with gamma 0.5."""
    given = torch.tensor([2 * row]), torch.tensor([future is not None]), torch.tensor([future or 0])
    drawn = hindsight.transitions(replay, *given, n_step, 0.5, Shaping())
    after = drawn.next_observations
    assert drawn.observations["desired_goal"] == after["desired_goal"]
    parts = after["desired_goal"], drawn.rewards, drawn.discounts, after["achieved_goal"]
    return tuple(part.item() for part in parts)


@pytest.mark.parametrize("env", ["Line", "DeclaredLine"])
def test_rewards_and_n_step_targets_by_hand(env):
    line = filled(env)  # the first episode goes from 0 to 4, and the second from 10 to 14
    assert relabelled(*line, 0, None) == (50, -1 - 0.5 - 0.25, 0.125, 3)
    assert relabelled(*line, 0, 0.0) == (1, 1 - 0.5 - 0.25, 0.125, 3)
    assert relabelled(*line, 0, 0.3) == (2, -1 + 0.5 - 0.25, 0.125, 3)
    assert relabelled(*line, 0, 0.99) == (4, -1 - 0.5 - 0.25, 0.125, 3)
    assert relabelled(*line, 2, 0.99) == (4, -1 + 0.5, 0.25, 4)  # a time limit bootstraps
    assert relabelled(*line, 7, 0.5) == (14, 1, 0.5, 14)
    assert not line[1].has_other_rewards


@pytest.mark.parametrize("env", ["Line", "DeclaredLine"])
def test_an_episode_ends_at_the_new_goal_and_no_longer_at_the_old_one(env):
    line = filled(env, goal=3, ends=True)
    assert relabelled(*line, 0, None) == (3, -1 - 0.5 + 0.25, 0, 3)
    assert relabelled(*line, 0, 0.0) == (1, 1, 0, 1)
    assert relabelled(*line, 0, 0.5) == (2, -1 + 0.5, 0, 2)


@pytest.mark.parametrize("env", ["Line", "DeclaredLine"])
def test_a_fall_and_a_toll_stay_whatever_the_goal(env):
    line = filled(env, cliff=3, toll=0.5)
    assert relabelled(*line, 0, 0.0) == (1, 0.5 - 0.75 - 0.375, 0, 3)
    assert line[1].has_other_rewards


def test_a_reward_wrapper_scales_relabelled_rewards_too():
    assert relabelled(*filled("scaled_line"), 0, 0.0) == (1, 10 - 5 - 2.5, 0.125, 3)


@pytest.mark.parametrize("seed", range(8))
def test_goals_come_evenly_from_the_rest_of_the_episode_in_a_ring_that_has_wrapped(seed):
    random = np.random.default_rng(seed)
    size, steps, length = random.integers([4, 1, 1], [40, 9, 9]).tolist()
    replay, hindsight = filled(size=size, steps=steps, rollouts=7, length=length)
    indices = torch.arange(len(replay))
    places = replay.observations["achieved_goal"][indices, 0]
    taken = 7 * steps
    rows = (indices // 2 - taken) % (len(replay) // 2) + taken - len(replay) // 2
    left = torch.minimum(length - rows % length, taken - rows)
    for future in (0, 0.37, 0.999):
        futures = torch.full(indices.shape, future)
        drawn = hindsight.transitions(replay, indices, indices >= 0, futures, 1, 0.5, Shaping())
        ahead = drawn.observations["desired_goal"][:, 0] - places
        assert ahead.tolist() == (1 + (future * left).long()).tolist()
        assert drawn.rewards.tolist() == (2.0 * (ahead == 1) - 1).tolist()


def minibatches_of(env, algorithm=lit_dppo.TD3, settings=None, **options):
    class Looking(algorithm):
        def loss(self, batch):
            seen.append(batch)
            return super().loss(batch)

    seen = []
    model = {k: v for k, v in TINY_SAC.items() if k != "class_path"} | {"minibatch_size": 200}
    data = TINY | {"normalize_rewards": False}
    train(env, 128, model=Looking(**model | (settings or {})), data=data, **options)
    return seen


@pytest.mark.parametrize(
    ("env", "algorithm", "settings"),
    [
        ("Line", lit_dppo.SAC, {"priority_alpha": 0.6, "n_step": 1}),
        ("lines", lit_dppo.DDPG, {}),
        ("Slider", lit_dppo.TD3, {}),
        ("TensorLine", lit_dppo.TD3, {}),
    ],
)
def test_it_is_on_with_no_flag_and_the_run_says_so(env, algorithm, settings, capsys):
    batches = minibatches_of(f"goal_envs:{env}", algorithm, settings)
    assert "Hindsight: 80% of each minibatch" in capsys.readouterr().err
    raw = [batch.raw_next_observations for batch in batches]
    goals, places = (torch.cat([r[key] for r in raw]) for key in ("desired_goal", "achieved_goal"))
    assert (goals - places < 4).float().mean() == pytest.approx(0.8, abs=0.03)
    rewards = torch.cat([batch.rewards for batch in batches])
    assert torch.equal(rewards > 0, (goals - places).abs()[:, 0] < 1e-3) and (rewards > 0).any()
    # Even a goal that the environment never varies reaches the networks.
    assert batches[-1].observations.std(dim=0).min() > 0


def test_demonstrations_are_relabelled_too():
    demos = demonstrate(Line(goal=70), lambda _: np.zeros(1), 2)
    batch = minibatches_of("goal_envs:Line", demos=demos)[-1]
    raw = batch.raw_observations
    ahead = (raw["desired_goal"] - raw["achieved_goal"])[batch.demo_rows]
    assert set(ahead.flatten().tolist()) == {1, 2, 3, 4, 67, 68, 69, 70}


def test_goals_are_found_in_another_process():
    goals = EnvSpec("goal_envs:lines", {"mode": "async"}).inspect().goals
    assert goals.rewards(np.ones((2, 1)), np.array([[1.0], [2.0]])).tolist() == [1, -1]


def test_ppo_gets_a_line_that_points_to_sac(capsys):
    train("goal_envs:Line", 64, data=TINY)
    assert "With --model SAC" in capsys.readouterr().err


def stacked():
    return gym.wrappers.FrameStackObservation(Line(), 2)


@pytest.mark.parametrize(
    ("env", "settings", "obstacle"),
    [
        ("goal_envs:NeedsInfo", {}, "compute_reward, given only goals and an empty info, raises"),
        ("goal_envs:Line", {"actor_keys": ["observation"]}, "actor_keys leaves out desired_goal"),
        (stacked, {}, "a wrapper changes achieved_goal"),
    ],
)
def test_where_it_cannot_work_it_is_off_aloud_or_refused(env, settings, obstacle, capsys):
    run = train(env, 64, model=TINY_SAC | settings, data=TINY)
    assert checkpoint(run)["hyper_parameters"]["hindsight"] == 0
    assert obstacle in capsys.readouterr().err
    with pytest.raises(ValueError, match=f"model.hindsight cannot be used: .*{obstacle}"):
        train(env, 64, model=TINY_SAC | settings | {"hindsight": 0.5}, data=TINY)


def test_a_run_from_before_hindsight_resumes_without_it(cli):
    run = train("goal_envs:Line", 128, model=TINY_SAC | {"hindsight": 0}, data=TINY)
    stored = checkpoint(run)
    del stored["hyper_parameters"]["hindsight"], stored["config"]["model"]["init_args"]["hindsight"]
    torch.save(stored, run / "checkpoints" / "last.ckpt")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("    hindsight: 0.0\n", ""))
    assert "hindsight" not in config.read_text()
    assert "as model.hindsight is 0" in cli(f"run --resume {run} --steps 192").err


def test_it_is_refused_without_goals():
    with pytest.raises(ValueError, match="lacks achieved_goal"):
        train("Pendulum-v1", 64, model=TINY_SAC | {"hindsight": 0.5})


@pytest.mark.long
@pytest.mark.parametrize(("share", "least", "most"), [("auto", 0.9, 1), (0, 0, 0.1)])
def test_it_finds_a_goal_that_chance_does_not(share, least, most):
    run = train("goal_envs:Cube", 5000, model={"class_path": "SAC", "hindsight": share})
    assert least <= lit_dppo.evaluate(run, episodes=30).success_rate <= most
