"""`Lift-v0`."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import train

import lit_dppo
from lit_dppo.tasks import Lift


def test_the_demonstrator_lifts_the_cube_and_only_that_step_pays():
    for episode in Lift.demonstrations(10):
        *before, last = episode["rewards"]
        assert not any(before) and last == 1 and episode["terminations"][-1]
        final = episode["observations"][-1]
        assert final[2] + final[8] > 0.12  # the way to the cube, and the grip's height


def test_the_grip_goes_where_the_actions_say():
    env = gym.make("Lift-v0")
    start, _ = env.reset(seed=0)
    for _ in range(4):
        observation, *_ = env.step(np.array([0, 1, 0, 1]))
    np.testing.assert_allclose(observation[6:9] - start[6:9], [0, 0.07, 0], atol=0.015)


def test_a_cube_in_the_air_is_not_lifted():
    env = Lift()
    env.reset(seed=0)
    env.data.qpos[9] = 0.5
    _, reward, terminated, _, info = env.step(np.zeros(4))
    assert (reward, terminated, info["is_success"]) == (0, False, False)


@pytest.mark.long
@pytest.mark.parametrize(("model", "steps"), [("PPO", 100_000), ("SAC", 25_000)])
def test_twenty_demonstrations_teach_it(model, steps):
    run = train("Lift-v0", steps, model=model, demos=Lift.demonstrations(20))
    assert lit_dppo.evaluate(run, episodes=50).success_rate >= 0.9
