import numpy as np
import pytest
from easy_learning import learn
from extra_envs import Spaces, TwoCues
from field_envs import Track
from gymnasium import spaces
from helpers import TINY_FLAGS, train

import lit_dppo
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.nested import space_from_plain, space_to_plain


@pytest.mark.parametrize("name", ["image", "discrete", "text", "nested"])
def test_a_space_survives_as_plain_data(name):
    space = Spaces.OBSERVATIONS[name]
    rebuilt, sample = space_from_plain(space_to_plain(space)), space.sample()
    assert rebuilt == space
    np.testing.assert_array_equal(spaces.flatten(rebuilt, sample), spaces.flatten(space, sample))


def test_actions_scale_per_dimension_and_start_inside_a_single_bound():
    low, high = np.float32([0, -100, -np.inf, 2]), np.float32([1, 300, np.inf, np.inf])
    decoded = Actions(spaces.Box(low, high)).decode(np.array([[0, 0.5, 7, 7], [-9, 9, -7, -7]]))
    np.testing.assert_array_equal(decoded, [[0.5, 200, 7, 10], [0, 300, -7, 2]])


@pytest.mark.parametrize(
    ("observations", "actions", "lowest", "highest"),
    [
        ("image", "discrete", 4, 6),
        ("text", "multi_discrete", [-1, 2], [1, 3]),
        ("nested", "multi_binary", 0, 1),
        ("discrete", "integers", 0, 9),
        ("nested", "matrix", -2, 5),
    ],
)
@pytest.mark.slow
def test_every_kind_of_space_is_learnt(observations, actions, lowest, highest):
    kwargs = {"observations": observations, "actions": actions}
    policy = lit_dppo.load(learn(TwoCues, 2000, env_kwargs=kwargs))
    for cue, best in zip(TwoCues.CUES[observations], (lowest, highest), strict=True):
        assert policy.action_space.contains(policy.act(cue))
        np.testing.assert_allclose(policy.act(cue), best, atol=0.3)


@pytest.mark.parametrize(
    ("kwargs", "model", "message"),
    [
        ({"observations": "sequence"}, {}, "Sequence observations are not supported"),
        ({"actions": "text"}, {}, "Text actions are not supported"),
        ({"actions": "unbounded"}, {"distribution": "beta"}, "beta, which needs finite bounds"),
        ({"actions": "discrete"}, {"distribution": "beta"}, "beta, which needs Box actions"),
        ({"actions": "discrete"}, "TD3", r"TD3 needs continuous \(Box\) actions"),
        ({}, {"actor_keys": ["b"]}, "names 'b', which is not observed"),
    ],
)
def test_what_cannot_work_is_refused_by_name(kwargs, model, message):
    with pytest.raises(ValueError, match=message):
        train(Spaces, 100, env_kwargs=kwargs, model=model)


class Mission(spaces.Space):
    """As in MiniGrid."""

    def sample(self, mask=None, probability=None):
        return "open the door"

    def contains(self, value):
        return isinstance(value, str)


class Instructed(Track):
    observation_space = spaces.Dict(target=Track.observation_space, mission=Mission())

    def observe(self):
        return {"target": super().observe(), "mission": "open the door"}


def test_a_refused_key_is_named_with_the_flag_that_leaves_it_out(cli):
    line = f"run --env {__name__}:Instructed {TINY_FLAGS} --steps 64 --workers 0 --out run"
    refusal = cli(line, status=2).err
    assert "observation['mission'] cannot be read" in refusal
    cli(f"{line} {refusal.partition(', add ')[2]}")
    assert list(lit_dppo.load("run").observation_space) == ["target"]
