import dataclasses

import numpy as np
import pytest
import torch
from helpers import CPU, TINY, TINY_TD3, checkpoint, job_and_snapshot, train
from shaped_envs import Camera
from torch import nn

import lit_dppo
from lit_dppo.data.replay import Replay
from lit_dppo.data.shaping import Shaping
from lit_dppo.networks.numpy_actor.actor import NumpyActor
from lit_dppo.networks.pictures import Convolutions
from lit_dppo.networks.torch_actor import TorchActor
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer
from lit_dppo.rollout.tensor.records import from_numpy, to_numpy
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.worker import Worker

ENV = "shaped_envs:Camera"
SMALL = {"hidden_sizes": [8]}


@pytest.mark.long
@pytest.mark.timeout(900)
def test_spot_learns_with_no_flag():
    run = train("report_envs:Spot-v0", 60_000)
    assert lit_dppo.evaluate(run, episodes=50).mean > -1.5


@pytest.mark.parametrize(
    ("shape", "read_as", "features"),
    [
        ((4, 84, 84), (84, 84, 4), 64 * 7 * 7),
        ((84, 84, 1), (84, 84, 1), 64 * 7 * 7),
        ((210, 160, 3), (210, 160, 3), 64 * 11 * 8),
        ((3, 24, 30), (24, 30, 3), 32 * 5 * 7),
        ((10, 10, 4), (10, 10, 4), 16 * 8 * 8),
        ((7, 7, 20), (7, 7, 20), 16 * 5 * 5),
        ((4, 48, 48, 3), (48, 48, 12), 64 * 3 * 3),
        ((2, 3, 5, 5), (5, 5, 6), 16 * 3 * 3),
        ((1, 2, 9), (2, 9, 1), 16 * 7),
    ],
)
def test_the_encoder_is_sized_to_the_picture_and_sees_every_pixel(shape, read_as, features):
    layers = Convolutions(shape)
    plan = layers.plan
    assert (plan.height, plan.width, plan.channels) == read_as
    for weight in layers.parameters():
        nn.init.ones_(weight)
    picture = torch.ones(1, *shape, requires_grad=True)
    output = layers(picture)
    output.sum().backward()
    assert output.shape == (1, features) and picture.grad.all()


def test_channels_first_last_and_stacked_are_one_picture():
    frames = torch.rand(2, 2, 3, 20, 24)
    forms = [frames, frames.flatten(1, 2), frames.movedim(2, 4), frames.flatten(1, 2).movedim(1, 3)]
    outputs = []
    for form in forms:
        torch.manual_seed(0)
        outputs.append(Convolutions(tuple(form.shape[1:]))(form))
    torch.testing.assert_close(outputs[1:], [outputs[0]] * 3)


@pytest.mark.parametrize(
    ("kwargs", "model", "to"),
    [
        pytest.param(
            {"shape": [10, 10, 4], "dtype": "bool"},
            {"shared_trunk": True},
            "a.onnx --opset 13",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"shape": [2, 40, 40]},
            {"class_path": "A2C", "recurrent": True},
            "a.onnx",
            marks=pytest.mark.slow,
        ),
        ({"beside": True}, TINY_TD3 | {"class_path": "TD3"}, "a.pt2"),
        ({"beside": True}, TINY_TD3 | {"class_path": "SAC"}, "a.pt2"),
        ({"beside": True}, {"actor_keys": ["camera"], "critic_keys": ["a"]}, "a.pt2"),
    ],
)
@pytest.mark.slow
def test_pictures_need_no_flag(kwargs, model, to, cli, capsys):
    run = train(ENV, 128, data=TINY, env_kwargs=kwargs, model=model | SMALL)
    assert capsys.readouterr().err.count("so it gets a convolutional encoder") == 1
    weights = checkpoint(run)["state_dict"]
    convolved = {name.split(".")[1] for name, weight in weights.items() if weight.ndim == 4}
    has_own = not ("shared_trunk" in model or "critic_keys" in model)
    assert "actor" in convolved and ("critic" in convolved) == has_own
    assert len(checkpoint(run)["filter"]["mean"]) == (5 if "beside" in kwargs else 0)
    cli(f"export {run} --to {to}")  # which compares it with `act`


class Asking(nn.Module):
    by_group = True

    def __init__(self, shapes):
        super().__init__()
        assert shapes == {"a": (2,), "camera": (12, 12, 3), "z": (3,)}

    def forward(self, groups):
        Asking.seen = groups
        return groups["camera"].mean(dim=(1, 2))


def test_an_encoder_gets_groups_if_it_asks_and_else_the_flat_vector():
    options = {"data": TINY, "env_kwargs": {"beside": True}}
    policy = lit_dppo.load(train(ENV, 64, model=SMALL | {"encoder": Asking}, **options))
    observation = Camera(beside=True).reset(seed=0)[0]
    policy.act(observation)
    np.testing.assert_allclose(Asking.seen["camera"][0], observation["camera"] / 255, atol=1e-6)
    assert Asking.seen["a"].abs().max() < 3  # filtered
    flat = checkpoint(train(ENV, 64, model=SMALL | {"encoder": "extra_models.Encoder"}, **options))
    assert flat["state_dict"]["network.actor.trunk.encoder.layer.weight"].shape == (8, 2 + 432 + 3)


def test_the_learner_reads_what_the_worker_read():
    job, snapshot = job_and_snapshot(ENV, 3, 7, {"beside": True}, pictures=["camera"])
    snapshot = dataclasses.replace(snapshot, filter=Filter(Moments.empty(5), 1e-8, 200))
    records, layout = Worker(job).collect(snapshot).observations, job.architecture.observations
    assert records.dtype.itemsize == 432 + 2 * 4 + 3 * 8
    inputs = Inputs(from_numpy(records), Normalizer(layout, snapshot.filter, CPU), CPU)
    expected = torch.tensor(layout.inputs(records, snapshot.filter))
    torch.testing.assert_close(inputs.at(), expected)
    torch.testing.assert_close(inputs.at(torch.tensor([20, 4])), expected[[6, 1], [2, 1]])


def test_replay_holds_each_picture_once_as_bytes():
    job, snapshot = job_and_snapshot(ENV, 2, 16, {"shape": [48, 48, 3]}, pictures=["observation"])
    snapshot = dataclasses.replace(snapshot, filter=Filter(Moments.empty(0), 1e-8, 10))
    worker = Worker(job)
    segments = [worker.collect(snapshot) for _ in range(30)]
    replay = Replay(640, 2, job.architecture, 0, CPU)
    for segment in segments:
        replay.add(TensorSegment.of(segment))
    tensors = [
        *replay.observations.values(),
        *replay.columns.values(),
        *replay.finals.pool.values(),
    ]
    held = sum(tensor.nbytes for tensor in tensors)
    assert 1 < held / (640 * 48 * 48 * 3) < 1.15  # every tenth step has a final picture too
    expected = [s.following(s.observations, s.final_observations).ravel() for s in segments]
    drawn = replay.transitions(torch.arange(320, 960) % 640, 1, 0.9, Shaping())
    following = to_numpy(drawn.next_observations, job.architecture.observations)
    assert following.tobytes() == np.concatenate(expected[10:]).tobytes()


@pytest.mark.parametrize(
    "kwargs",
    [
        {"shape": [10, 10, 4], "dtype": "bool"},
        {"shape": [2, 41, 43]},
        {"shape": [2, 20, 24, 3]},
        {"shape": [2, 3, 5, 5]},
        {"beside": True},
    ],
)
def test_numpy_convolves_as_torch_does_whatever_the_batch(kwargs):
    pictures = ["camera" if "beside" in kwargs else "observation"]
    job, snapshot = job_and_snapshot(ENV, kwargs=kwargs, pictures=pictures, convolutional=True)
    assert job.in_numpy
    inputs = np.random.default_rng(0).random((5, job.architecture.observations.size), np.float32)
    ours, theirs = NumpyActor(job.architecture), TorchActor(job.architecture)
    ours.load(snapshot.weights)
    theirs.load(snapshot.weights)
    outputs = ours(inputs, np.zeros((5, 0)))[0]
    np.testing.assert_allclose(outputs, theirs(inputs, np.zeros((5, 0)))[0], atol=1e-5)
    assert (ours(inputs[3:4], np.zeros((1, 0)))[0] == outputs[3]).all()


def test_a_large_batch_is_convolved_as_its_pictures_are_alone():
    layers, pictures = Convolutions((4, 84, 84)), torch.rand(40, 4, 84, 84)
    alone = torch.cat([layers(picture[None]) for picture in pictures])
    torch.testing.assert_close(layers(pictures), alone, atol=1e-4, rtol=1e-4)
