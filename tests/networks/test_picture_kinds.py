"""Which observations are pictures, and how those that are not bytes are normalised."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from helpers import TINY, TINY_SAC, assert_same_result, checkpoint, train
from shaped_envs import Camera, Scene

import lit_dppo
from lit_dppo.envs.spaces import pictures
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.picture_moments import pooled_by_channel

SCENE = "shaped_envs:Scene"
SMALL = {"hidden_sizes": [8], "epochs": 1}
INF = np.inf
MILLIMETRES = {"dtype": "uint16", "values": [500, 3050], "bounds": [0, 65535]}


def convolves(run, network="actor"):
    weights = checkpoint(run)["state_dict"].items()
    return any(weight.ndim == 4 for name, weight in weights if f".{network}." in name)


def described(space, wrap=lambda env: env, **settings):
    def make():
        env = Camera()
        env.observation_space = space
        return wrap(env)

    return lit_dppo.PPO(**settings).describe(EnvSpec.of(make).inspect())


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 255, (24, 24), np.uint8),
        Box(0, 255, (66, 200), np.uint8),
        Box(0, 1, (20, 28)),
        Box(-1, 1, (3, 24, 24), np.float64),
        Box(0, 255, (12, 12, 3)),
        Box(0, 1, (4, 24, 32, 3)),
        Box(0, 65535, (24, 32), np.uint16),
        Box(0, INF, (24, 24)),
        Box(-INF, INF, (48, 64)),
        Box(-INF, INF, (1, 24, 24)),
        Box(0, np.tile(np.float32([1, 1, 1, 8000]), (24, 24, 1))),
        Dict(arm=Dict(depth=Box(-INF, INF, (24, 24)))),
        Tuple([Discrete(2), Box(0, 1, (24, 24))]),
    ],
    ids=str,
)
def test_a_picture_is_found(space):
    assert described(space).convolutional


@pytest.mark.parametrize(
    "space",
    [
        Box(-INF, INF, (4, 17)),
        Box(-INF, INF, (16, 17)),
        Box(-INF, INF, (24, 24)),
        Box(-10, 10, (32, 27)),
        Box(-1, 1, (16, 48)),
        Box(0, 1, (32, 8)),
        Box(0, 1, (4, 32, 8)),
        Box(-INF, INF, (4, 17, 3)),
        Box(-INF, INF, (4, 10, 12)),
        Box(0, 255, (4, 128), np.uint8),
        Box(0, np.tile(np.arange(1, 25, dtype="f"), (24, 1))),
        Dict(camera_pose=Box(-1, 1, (4, 4))),
    ],
    ids=str,
)
def test_a_matrix_of_measurements_is_no_picture(space):
    assert not described(space).observations.has_pictures


def test_stacked_frames_are_a_picture_only_if_each_is_one():
    def stacked(env):
        return gym.wrappers.FrameStackObservation(env, 16)

    assert not described(Box(0, 1, (20,)), stacked).convolutional
    assert described(Box(0, 1, (20, 20)), stacked).convolutional
    assert not described(Box(0, 1, (16, 20)), encoder="conv1d").observations.has_pictures


def test_the_setting_decides_either_way():
    space = Tuple([Box(0, 255, (9, 9, 3), np.uint8), Box(-INF, INF, (6, 6)), Box(0, 1, (3,))])
    architecture = described(space, picture_keys=[1])
    assert (architecture.pictures, architecture.filtered_pictures) == ([], ["1"])
    assert not described(space, picture_keys=[]).convolutional
    with pytest.raises(ValueError, match="picture_keys names '2', which is a Box of shape"):
        described(space, picture_keys=[2])
    with pytest.raises(ValueError, match=r"picture_keys names 'eye'.* There are: 0, 1, 2"):
        described(space, picture_keys=["eye"])


@pytest.mark.parametrize(
    ("env", "kwargs", "model"),
    [
        ("field_envs:GreyCamera-v0", {}, SMALL),
        pytest.param(SCENE, {"shape": [1, 24, 24]}, TINY_SAC, marks=pytest.mark.slow),
        pytest.param(SCENE, MILLIMETRES | {"key": "range"}, SMALL, marks=pytest.mark.slow),
    ],
)
def test_the_run_convolves_it_and_says_so(env, kwargs, model, cli, capsys):
    run = train(env, 128, data=TINY, env_kwargs=kwargs, model=model)
    assert "is a picture of 24 x 24 with 1 channel, so it gets a conv" in capsys.readouterr().err
    assert convolves(run) and convolves(run, "critic")
    if kwargs:
        cli(f"export {run} --to a.pt2")  # which compares it with `act`


def test_a_doubtful_table_is_named(capsys):
    run = train(SCENE, 64, data=TINY, env_kwargs={"bounds": [-9, 9]}, model=SMALL)
    assert "list observation in model.picture_keys" in capsys.readouterr().err
    assert not convolves(run)


def test_each_channel_is_standardised_as_a_whole():
    class Coloured(Scene):
        def __init__(self):
            self.observation_space = Box(0, INF, (16, 16, 2))

        def observe(self):
            seen.append(self.np_random.random((16, 16, 2), "f") * np.arange(16)[:, None] * [1, 900])
            return seen[-1]

    seen = []
    model = lit_dppo.PPO(**SMALL)
    train(Coloured, 128, data=TINY, model=model)
    inputs = model.normalize(np.array(seen)).reshape(-1, 16, 16, 2).numpy()
    np.testing.assert_allclose(inputs.mean((0, 1, 2)), 0, atol=0.05)
    np.testing.assert_allclose(inputs.std((0, 1, 2)), 1, atol=0.05)
    assert inputs[:, :, 15].mean() - inputs[:, :, 0].mean() > 2  # the slope across it is kept


def test_columns_in_quite_different_units_keep_their_own_statistics():
    layout = Observations(Box(0, np.inf, (20, 16)), (), filtered_pictures=["observation"])
    table = np.random.default_rng(0).uniform(size=(50, 20, 16)) * ([1e6] + [1] * 15)
    seen = Moments.of(table.reshape(50, -1))
    [pooled] = pooled_by_channel([seen], layout)
    np.testing.assert_allclose(pooled.variance, seen.variance)


@pytest.mark.slow
def test_a_resume_is_exact():
    options = {
        "data": TINY,
        "env_kwargs": MILLIMETRES,
        "model": SMALL | {"lr_schedule": "constant"},
    }
    half = train(SCENE, 128, **options)
    assert_same_result(lit_dppo.train(resume=half, steps=256), train(SCENE, 256, **options))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_run_that_read_it_as_a_vector_goes_on_doing_so(dtype, monkeypatch):
    kwargs = {"dtype": dtype, "values": [0, 255]}
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "looks_like_picture", lambda *_: False)
        run = train(SCENE, 64, data=TINY, env_kwargs=kwargs, model=SMALL)
    renamed = train(SCENE, 64, data=TINY, env_kwargs=kwargs | {"key": "camera"}, init_from=run)
    lit_dppo.train(resume=run, steps=128)
    for each in (run, renamed):
        assert not convolves(each) and len(set(checkpoint(each)["filter"]["mean"])) > 100
    with pytest.raises(ValueError, match="picture_keys cannot name observation, because the stor"):
        lit_dppo.train(resume=run, steps=192, model={"picture_keys": ["observation"]})


@pytest.mark.slow
def test_a_tensor_simulators_networks_read_its_cameras(monkeypatch):
    def keys(run):
        architecture = checkpoint(run)["architecture"]
        return architecture["actor_keys"], architecture["critic_keys"]

    options = {"data": TINY, "model": SMALL}
    run = train("tensor_envs:Filmed", 128, **options)
    assert keys(run) == (["policy", "camera"], ["critic", "camera", "critic_depth"])
    policy = lit_dppo.load(run)
    dark, bright = ({"policy": [0], "camera": torch.full((1, 8, 8), v)} for v in (500, 2500))
    assert policy.act(dark) != policy.act(bright)

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "looks_like_picture", lambda *_: False)
        patch.setattr("lit_dppo.networks.readers._actor_keys_by_name", lambda *_: ["policy"])
        blind = train("tensor_envs:Filmed", 64, **options)
    assert keys(lit_dppo.train(resume=blind, steps=128)) == (["policy"], ["critic"])


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("env", "kwargs"), [("field_envs:GreyCamera-v0", {}), (SCENE, {}), (SCENE, MILLIMETRES)]
)
def test_it_is_learnt_from_with_no_flag(env, kwargs):
    run = train(env, 40_000, env_kwargs=kwargs)  # dense layers get to about -2.2
    assert lit_dppo.evaluate(run, episodes=50).mean > -1.5
