import math

import numpy as np
import pytest
import torch
from easy_learning import learn
from gymnasium.vector.utils import batch_space
from helpers import TINY, TINY_TD3, job_and_snapshot, logged, train
from shaped_envs import Choices

import lit_dppo
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.vector.view import row_of
from lit_dppo.networks.distributions import make_distribution

ENV = "shaped_envs:Choices"


@pytest.mark.slow
def test_gear_and_pedal_learns():
    run = learn("report_envs:GearAndPedal-v0")
    assert lit_dppo.evaluate(run, episodes=50).mean > -1


@pytest.mark.parametrize("kind", ["mixed", "boxes"])
def test_any_output_decodes_to_a_valid_action_and_flattens_back(kind):
    space = Choices.ACTIONS[kind]
    actions, random = Actions(space), np.random.default_rng(0)
    for outputs in random.normal(0, 2, (50, 1, actions.size)):
        action = row_of(actions.decode(outputs), 0)
        assert space.contains(action)
        expected = np.clip(actions.offset + actions.scale * outputs[0], actions.low, actions.high)
        np.testing.assert_allclose(actions.flatten(action), expected, atol=0.5)


def test_a_mixed_distribution_by_hand():
    job, _ = job_and_snapshot("report_envs:GearAndPedal-v0")
    distribution = make_distribution(job.architecture)
    outputs = torch.tensor([[0.5, 0, math.log(3)]])  # the pedal's mean, then the gears' logits
    assert distribution.mean(outputs).tolist() == [[1, 0.5]]
    log_prob = distribution.log_prob(outputs, torch.tensor([[0, 1.5]]))
    assert log_prob.item() == pytest.approx(math.log(1 / 4) - 0.5 - 0.5 * math.log(2 * math.pi))
    gears = -(math.log(1 / 4) + 3 * math.log(3 / 4)) / 4
    expected = gears + 0.5 * math.log(2 * math.pi * math.e)
    assert distribution.entropy(outputs).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("mixed", {"class_path": "A2C", "distribution": "beta"}),
        pytest.param("mixed", {"bounds_weight": 1.0}, marks=pytest.mark.slow),
        pytest.param("boxes", {}, marks=pytest.mark.slow),
        ("boxes", TINY_TD3 | {"class_path": "TD3"}),
    ],
)
def test_each_algorithm_gives_valid_actions(kind, model, cli):
    kwargs = {"actions": kind, "source": None}
    run = train(ENV, 128, data=TINY, model=model, env_kwargs=kwargs, eval_every=128)
    policy, space = lit_dppo.load(run), Choices.ACTIONS[kind]
    assert logged(run, "eval/return") and policy.action_space == space
    assert space.contains(policy.act([0, 0])) and space.contains(policy.act([0, 0], False))
    assert batch_space(space, 3).contains(policy.act_batch(np.zeros((3, 2))))
    cli(f"export {run} --to policy.pt2")  # which compares it with `act`


def test_off_policy_algorithms_refuse_discrete_parts():
    with pytest.raises(ValueError, match=r"TD3 needs continuous \(Box\) actions"):
        train("report_envs:GearAndPedal-v0", 64, model="TD3")
