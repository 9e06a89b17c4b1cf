import numpy as np
import pytest
from helpers import TINY, assert_same_result, job_and_snapshot, train

from lit_dppo.networks.numpy_actor import actor as numpy_actor
from lit_dppo.networks.torch_actor import TorchActor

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
    monkeypatch.setitem(numpy_actor.ACTIVATIONS, "tanh", np.sin)
    assert not job_and_snapshot("Pendulum-v1")[0].in_numpy
    assert "disagrees with torch" in capsys.readouterr().err


def test_without_any_shortcut_only_the_rounding_differs(monkeypatch):
    options = {"data": TINY, "model": {"optimizer": "adam", "hidden_sizes": [8], "epochs": 2}}
    train("Hopper-v5", 192, out="with", **options)
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "all")
    monkeypatch.delattr(numpy_actor.NumpyActor, "__call__")  # so that any use of it fails
    train("Hopper-v5", 192, out="without", **options)
    assert_same_result("with", "without", tolerance=1e-3)


def test_a_misspelt_shortcut_is_refused(monkeypatch):
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "numpy_acter")
    with pytest.raises(ValueError, match="Did you mean numpy_actor"):
        train("Pendulum-v1", 1)


def test_a_name_that_is_no_shortcut_is_reported(monkeypatch, capsys):
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "direct_gradients")
    train("Pendulum-v1", 1, data=TINY)
    assert "names direct_gradients, which is no shortcut" in capsys.readouterr().err
