import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_result, command, job_and_snapshot, train
from torch.nn import functional

from lit_dppo import shortcuts
from lit_dppo.networks.numpy_actor import actor as numpy_actor
from lit_dppo.networks.torch_actor import TorchActor
from lit_dppo.shortcuts import amd_kernels

SHAPES = [
    {"activation": "tanh"},
    {"activation": "relu", "distribution": "beta", "hidden_sizes": [300, 200]},
    {"activation": "silu", "distribution": "bounded_gaussian", "actor_keys": ["z"]},
    {"activation": "leaky_relu", "recurrent": True, "recurrent_size": 5},
    {"distribution": "squashed_gaussian"},
    {"activation": "elu", "layer_norm": True},
    {"activation": "gelu", "hidden_sizes": [8, 8]},
    {"distribution": "categorical", "kwargs": {"actions": "multi_discrete"}, "hidden_sizes": []},
]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_numpy_actor_is_the_torch_actor(shape):
    job, snapshot = job_and_snapshot("extra_envs:Spaces", log_std_init=-0.7, **shape)
    assert job.in_numpy
    random, results = np.random.default_rng(0), []
    observations = random.standard_normal((6, job.architecture.observations.size), np.float32)
    state = random.standard_normal((6, job.architecture.state_size), np.float32)
    for actor in (numpy_actor.NumpyActor(job.architecture), TorchActor(job.architecture)):
        actor.load(snapshot.weights)
        outputs, next_state = actor(observations, state)
        actions = actor.sample(outputs, [np.random.default_rng(row) for row in range(6)])
        log_probs = actor.log_prob(outputs, actions.astype(np.float32))
        results.append(np.column_stack([actor.mean(outputs), next_state, actions, log_probs]))
    np.testing.assert_allclose(*results, atol=1e-4)


def test_torch_acts_for_an_encoder_and_when_the_twin_disagrees(monkeypatch, capsys):
    assert not job_and_snapshot("Pendulum-v1", encoder="conv1d")[0].in_numpy
    monkeypatch.setitem(numpy_actor._ACTIVATIONS, "tanh", np.sin)
    assert not job_and_snapshot("Pendulum-v1")[0].in_numpy
    assert "disagrees with torch" in capsys.readouterr().err


def test_without_any_shortcut_only_the_rounding_differs(monkeypatch):
    line = "run --env Hopper-v5 --steps 192 --data.num_envs 4 --data.rollout_steps 16"
    line += " --model.optimizer adam --eval-every 0 --workers 0 --out"
    command(f"{line} with")
    command(f"{line} without", LIT_DPPO_WITHOUT="all")
    assert_same_result("with", "without", tolerance=1e-3)
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "numpy_acter")
    with pytest.raises(ValueError, match="Did you mean numpy_actor"):
        shortcuts.is_enabled("numpy_actor")


def test_amd_kernels_give_torchs_values_and_gradients_on_any_processor():
    torch.manual_seed(0)
    layer, inputs = amd_kernels.Linear(130, 140), torch.randn(3, 7, 130, requires_grad=True)
    ours = amd_kernels.tanh(layer(inputs))
    theirs = torch.tanh(functional.linear(inputs, layer.weight, layer.bias))
    results = [
        [outputs, *torch.autograd.grad(outputs.square().sum(), [inputs, *layer.parameters()])]
        for outputs in (ours, theirs)
    ]
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)
    wide = torch.linspace(-100, 100, 4001)
    torch.testing.assert_close(amd_kernels.tanh(wide), wide.tanh(), rtol=0, atol=3e-7)


@pytest.mark.parametrize("model", [{"optimizer": "adam"}, {"class_path": "A2C"}])
def test_training_through_the_amd_kernels_changes_only_the_rounding(model, monkeypatch):
    runs, model = [], model | {"hidden_sizes": [128, 128], "activation": "tanh"}
    for taken in (False, True):
        monkeypatch.setattr(amd_kernels, "_routes", lambda taken=taken: (taken, taken))
        runs.append(train("Pendulum-v1", 128, data=TINY, model=model))
    assert_same_result(*runs, tolerance=1e-3)
