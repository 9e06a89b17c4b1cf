import gymnasium as gym
import numpy as np
import pytest
from extra_envs import Spaces
from helpers import TINY, train

import lit_dppo

LOUD = {"hidden_sizes": [16], "output_gain": 1.0}  # so that actions depend on observations


def test_each_row_of_a_batch_has_a_recurrent_state_of_its_own():
    run = train("Pendulum-v1", 64, data=TINY, model=LOUD | {"recurrent": True})
    batched, singles = lit_dppo.load(run), [lit_dppo.load(run) for _ in range(3)]
    for step, observations in enumerate(np.random.default_rng(0).normal(size=(6, 3, 3))):
        if step == 2:
            batched.reset([1])
            singles[1].reset()
        if step == 4:
            batched.reset(np.array([False, False, True]))
            singles[2].reset()
        batched.act(observations[0])  # leaves the rows' states alone
        expected = [policy.act(row) for policy, row in zip(singles, observations, strict=True)]
        np.testing.assert_allclose(batched.act_batch(observations), expected, atol=1e-6)
    with pytest.raises(ValueError, match="had 3 rows, and now has 2"):
        batched.act_batch(observations[:2])


@pytest.mark.parametrize("observations", ["image", "discrete", "text", "nested"])
def test_a_batch_may_be_a_list_or_what_a_vector_environment_gives(observations):
    run = train(Spaces, 64, env_kwargs={"observations": observations}, data=TINY, model=LOUD)
    policy = lit_dppo.load(run)
    space = gym.vector.utils.batch_space(policy.observation_space, 4)
    batch = space.sample()
    rows = list(gym.vector.utils.iterate(space, batch))
    for given in (batch, rows):
        np.testing.assert_allclose(policy.act_batch(given), list(map(policy.act, rows)), atol=1e-5)


def test_entries_that_only_the_critic_reads_may_be_left_out():
    run = train("probe_envs:Privileged-v0", 64, data=TINY, model=LOUD | {"actor_keys": ["sensor"]})
    policy = lit_dppo.load(run)
    whole = policy.observation_space.sample()
    assert policy.act({"sensor": whole["sensor"]}) == policy.act(whole)
    for wrong in ({"secret": whole["secret"]}, whole["sensor"]):
        with pytest.raises(ValueError, match="expected one observation"):
            policy.act(wrong)
