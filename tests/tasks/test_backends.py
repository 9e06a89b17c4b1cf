import dataclasses

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
from helpers import flat

from lit_dppo.data.shaping import Shaping
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import UsageError
from lit_dppo.rollout.backends import choose_backend, make_backend
from lit_dppo.tasks import STOCK_TASKS

ALL = np.arange(3)


def backend_of(kind, spec, seeds):
    return make_backend(kind, spec, Observations(spec.inspect().observation_space), seeds)


def random_actions(spec, random):
    space = spec.inspect().action_space
    while True:
        yield random.uniform(space.low, space.high, (3, *space.shape)).astype(np.float32)


@pytest.mark.parametrize("name", STOCK_TASKS)
def test_mujoco_agrees_with_gymnasium(name):
    """One seed gives the same resets in both, so their reset distributions are the same too."""
    spec = EnvSpec(name, {"max_episode_steps": 60})
    ours, theirs = (backend_of(kind, spec, [1, 2, 3]) for kind in ("mujoco", "gymnasium"))
    np.testing.assert_array_equal(ours.reset(ALL), theirs.reset(ALL))
    draws, terminations, endings = random_actions(spec, np.random.default_rng(0)), 0, 0
    for step in range(150):
        ids = ALL if step % 7 else np.array([0, 2])
        actions = next(draws)[ids]
        mine, expected = ours.step(actions, ids), theirs.step(actions, ids)
        np.testing.assert_allclose(
            flat(mine.observations), flat(expected.observations), rtol=0, atol=1e-12
        )
        np.testing.assert_allclose(mine.rewards, expected.rewards, rtol=0, atol=1e-6)
        np.testing.assert_array_equal(mine[2:], expected[2:])
        if len(ended := ids[mine.terminated | mine.truncated]):
            np.testing.assert_allclose(
                flat(ours.reset(ended)), flat(theirs.reset(ended)), rtol=0, atol=1e-12
            )
        terminations, endings = terminations + mine.terminated.sum(), endings + len(ended)
    assert endings >= 6
    assert bool(terminations) == (name.split("-")[0] not in ("HalfCheetah", "Swimmer", "Reacher"))
    for key, mean in ours.infos.means().items():
        assert mean == pytest.approx(theirs.infos.means()[key], abs=1e-5)


@pytest.mark.parametrize(
    ("backend", "name"),
    [("mujoco", name) for name in STOCK_TASKS]
    + [("gymnasium", name) for name in ("Ant-v5", "Humanoid-v5", "Pusher-v5", "Pendulum-v1")],
)
def test_a_restored_environment_goes_on_exactly(backend, name):
    spec = EnvSpec(name)
    original, copy = backend_of(backend, spec, [1, 2, 3]), backend_of(backend, spec, [4, 5, 6])
    draws = random_actions(spec, np.random.default_rng(0))
    original.reset(ALL), copy.reset(ALL)
    for _ in range(15):
        original.step(next(draws), ALL)
    for index, state in enumerate(original.save()):
        copy.restore(index, state)
    for _ in range(15):
        actions = next(draws)
        np.testing.assert_equal(tuple(copy.step(actions, ALL)), tuple(original.step(actions, ALL)))
    np.testing.assert_array_equal(copy.reset(ALL), original.reset(ALL))


def has_profiler():
    """Older releases install no clock."""
    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    mujoco.mj_step(model, data := mujoco.MjData(model), 100)
    return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0


HAS_PROFILER = has_profiler()  # before any test can have switched it off


def test_the_profiler_is_off_for_our_steps_alone():
    backend = backend_of("mujoco", EnvSpec("Ant-v5"), [1, 2, 3])
    backend.reset(ALL)
    backend.step(np.zeros((3, 8)), ALL)
    data = backend.task.sim._datas[0]
    timer = data.timer[mujoco.mjtTimer.mjTIMER_STEP]
    assert (timer.number, timer.duration) == (5, 0)
    mujoco.mj_step(backend.task.model, data)
    assert (timer.duration > 0) == HAS_PROFILER


@pytest.mark.parametrize("name", ["BipedalWalker-v3", "extra_envs:Locked"])
def test_state_that_pickling_would_lose_is_not_saved(name):
    assert backend_of("gymnasium", EnvSpec(name), [0]).save() == [None]


def chosen(spec, wanted="auto"):
    return choose_backend(spec, spec.inspect(), wanted)


def test_auto_falls_back_where_a_fast_back_end_would_differ():
    stacked = EnvSpec.of("Hopper-v5", wrappers=["ClipAction"])
    assert chosen(EnvSpec("Hopper-v5")) == "mujoco"
    assert chosen(EnvSpec("BipedalWalker-v3")) == "envpool"
    assert chosen(EnvSpec("Hopper-v5", {"ctrl_cost_weight": 1})) == "gymnasium"
    assert chosen(stacked) == "gymnasium"
    for spec in (EnvSpec("Hopper-v5"), EnvSpec("BipedalWalker-v3")):
        assert choose_backend(spec, spec.inspect(), "auto", needs_info=True) == "gymnasium"
    with pytest.raises(UsageError, match="cannot honour wrappers"):
        chosen(stacked, "mujoco")


def test_envpools_discrete_observations_are_one_hot():
    spec = EnvSpec("CliffWalking-v1")
    port, original = (
        backend_of(n, spec, [1, 2, 3]) for n in (chosen(spec, "envpool"), "gymnasium")
    )
    np.testing.assert_array_equal(port.reset(ALL), original.reset(ALL))
    for actions in ([0, 0, 3], [1, 0, 0]):
        ours, theirs = (each.step(np.array(actions), ALL).observations for each in (port, original))
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(ours["observation"], np.eye(48)[[25, 12, 24]])


def test_a_port_with_other_spaces_is_refused():
    with pytest.raises(
        UsageError, match=r"in its port of Blackjack-v1, observation\[0\] is absent"
    ):
        chosen(EnvSpec("Blackjack-v1"), "envpool")
    spec = EnvSpec("Pendulum-v1")
    facts = dataclasses.replace(spec.inspect(), action_space=gym.spaces.Box(-1, 1, (1,)))
    with pytest.raises(UsageError, match=r"the actions are Box\(-2.0, 2.0"):
        choose_backend(spec, facts, "envpool")


def test_adjacent_seeds_and_evaluation_share_no_seed_with_training():
    def seeds(seed, stream):
        return {derive_seed(seed, stream, index) for index in range(200)}

    assert not seeds(0, Stream.TRAINING) & seeds(1, Stream.TRAINING)
    assert max(seeds(0, Stream.GATE) | seeds(0, Stream.EVALUATION)) < min(seeds(0, Stream.TRAINING))


def test_shaping():
    # An ordinary step, a fall, the finish line, and a time limit.
    steps = torch.tensor([[2.0, -100, 1, 1], [0, 1, 1, 0], [0, 0, 0, 1]])
    steps = steps[0], steps[1].bool(), steps[2].bool()
    torch.testing.assert_close(Shaping().apply(*steps), steps[:2])
    shaping = Shaping(1.5, minimum=-20, maximum=2.5, timeout_reward=-7, bootstrap_finish=True)
    assert [each.tolist() for each in shaping.apply(*steps)] == [[2.5, -20, 1.5, -7], [0, 1, 0, 1]]
