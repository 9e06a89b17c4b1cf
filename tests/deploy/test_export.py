import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from extra_envs import Spaces
from field_envs import Track
from helpers import TINY, TINY_SAC, TINY_TD3, train

import lit_dppo
from lit_dppo.deploy import export

SMALL = {"hidden_sizes": [16]}
LOUD = SMALL | {"output_gain": 1.0}  # so that actions differ a great deal between observations


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


def by_both_exporters(*arguments):
    """torch's default exporter takes seconds for any policy, and that for older opsets does not."""
    return [(*arguments, "--opset 17"), pytest.param(*arguments, "", marks=pytest.mark.long)]


def open_export(path):
    if path.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        return lambda **feeds: session.run(["action", "state_out"][: len(feeds)], feeds)
    module = torch.export.load(path).module()

    def run(**feeds):
        outputs = module(*map(torch.tensor, feeds.values()))
        return [o.numpy() for o in (outputs if len(feeds) > 1 else [outputs])]

    return run


@pytest.mark.parametrize(
    ("env", "model", "path", "flags"),
    [
        slow(
            "probe_envs:FarFromZero-v0",
            LOUD | {"encoder": "extra_models.Encoder", "activation": "gelu", "layer_norm": True},
            "policy.onnx",
            "",
        ),
        slow(
            "probe_envs:LopsidedBounds-v0",
            LOUD | {"distribution": "beta", "activation": "elu"},
            "policy.onnx",
            "",
        ),
        slow(
            "Hopper-v5",
            LOUD | {"class_path": "A2C", "recurrent": True, "distribution": "bounded_gaussian"},
            "policy.onnx",
            "",
        ),
        slow("Hopper-v5", LOUD | {"recurrent": True, "hidden_sizes": [128, 128]}, "policy.pt2", ""),
        ("Pendulum-v1", TINY_TD3 | {"class_path": "DDPG"}, "policy.pt2", ""),
        *by_both_exporters("Pendulum-v1", LOUD, "policy.onnx"),
        *by_both_exporters("Hopper-v5", LOUD | {"encoder": "conv1d"}, "policy.onnx"),
        *by_both_exporters("Pendulum-v1", TINY_TD3 | {"class_path": "TD3"}, "policy.onnx"),
        *by_both_exporters("Hopper-v5", TINY_SAC, "policy.onnx"),
    ],
)
@pytest.mark.slow
def test_an_export_acts_as_the_policy_does_for_observations_up_to_1e6(env, model, path, flags, cli):
    run = train(env, 128, data=TINY, model=model)
    assert not cli(f"export {run} --to {path} {flags}").err
    exported, policies = open_export(path), [lit_dppo.load(run) for _ in range(5)]
    space, random = policies[0].action_space, np.random.default_rng(0)
    state = {"state_in": np.zeros((5, 128), np.float32)} if model.get("recurrent") else {}
    for centre, size in ((0, 1), (1000, 1), (0, 1e3), (0, 1e6)):
        shape = (5, *policies[0].observation_space.shape)
        observations = (centre + random.uniform(-size, size, shape)).astype(np.float32)
        actions, *rest = exported(observation=observations, **state)
        state = dict(zip(state, rest, strict=True))
        for policy, observation, action in zip(policies, observations, actions, strict=True):
            assert space.contains(action)
            assert (
                np.abs(action - policy.act(observation)) <= 1e-5 * (space.high - space.low)
            ).all()


def nested_columns(observation):
    return np.concatenate(
        [np.ravel(part) for part in (*observation["z"], observation["a"], observation["m"])]
    )


@pytest.mark.parametrize(
    ("observations", "actions", "keys", "columns", "flags"),
    [
        slow("nested", "multi_discrete", None, nested_columns, ""),
        *by_both_exporters("nested", "matrix", ["m"], lambda observation: observation["m"]),
        *by_both_exporters("discrete", "discrete", None, lambda observation: [observation]),
        *by_both_exporters("image", "multi_binary", None, lambda observation: observation),
        *by_both_exporters("image", "integers", None, lambda observation: observation),
        *by_both_exporters("discrete", "unbounded", None, lambda observation: [observation]),
    ],
)
def test_every_space_exports(observations, actions, keys, columns, flags, cli):
    kwargs = {"observations": observations, "actions": actions}
    run = train(Spaces, 128, env_kwargs=kwargs, data=TINY, model=LOUD | {"actor_keys": keys})
    cli(f"export {run} --to policy.onnx {flags}")
    policy = lit_dppo.load(run)
    policy.observation_space.seed(0)
    drawn = [policy.observation_space.sample() for _ in range(20)]
    [exported] = open_export("policy.onnx")(observation=np.float32([columns(o) for o in drawn]))
    np.testing.assert_allclose(exported, [policy.act(o) for o in drawn], atol=5e-5)


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_an_export_that_disagrees_is_not_written(error, cli, monkeypatch):
    run = train("Pendulum-v1", 64, data=TINY, model=SMALL)
    forward = export.StandalonePolicy.forward
    monkeypatch.setattr(
        export.StandalonePolicy,
        "forward",
        lambda self, observation: forward(self, observation) + error,
    )
    said = cli(f"export {run} --to policy.onnx --opset 17", status=1).err
    assert "differs from policy.act" in said
    assert not list(Path().glob("*policy*"))


PLAIN = {"Flatten", "Cast", "Constant", "Sub", "Mul", "Add", "Max", "Min", "Gemm"}
PLAIN |= {"Sigmoid"}  # SiLU
PLAIN |= {"ReduceMean", "Pow", "Sqrt", "Div"}  # the layer norm


@pytest.mark.parametrize(
    ("env", "model", "opset", "ir_version"),
    [
        ("probe_envs:FarFromZero-v0", LOUD, 13, 7),
        ("probe_envs:Privileged-v0", LOUD | {"actor_keys": ["sensor"]}, 13, 7),
        ("Hopper-v5", LOUD | {"recurrent": True, "layer_norm": True, "activation": "gelu"}, 13, 7),
        ("FrozenLake-v1", LOUD | {"activation": "silu"}, 14, 7),
        ("Pendulum-v1", LOUD | {"distribution": "beta"}, 17, 8),
        slow("Pendulum-v1", LOUD, 18, 8),
    ],
)
def test_an_export_for_small_runtimes(env, model, opset, ir_version, cli):
    run = train(env, 128, data=TINY, model=model)
    assert not cli(f"export {run} --to small.onnx --dtype float32 --opset {opset}").err
    file = onnx.shape_inference.infer_shapes(onnx.load("small.onnx"))
    onnx.checker.check_model(file, full_check=True)
    assert [(each.domain, each.version) for each in file.opset_import] == [("", opset)]
    assert file.ir_version == ir_version
    types = {value.type.tensor_type.elem_type for value in file.graph.value_info}
    assert onnx.TensorProto.DOUBLE not in types | {w.data_type for w in file.graph.initializer}
    if env.startswith("probe_envs"):
        assert {node.op_type for node in file.graph.node} <= PLAIN | {"Identity"}
    if "FarFromZero" in env:
        seen = np.float32([[1000.25], [999.5]])
        expected = lit_dppo.load(run).act_batch(seen)
        np.testing.assert_allclose(
            open_export("small.onnx")(observation=seen)[0], expected, atol=2e-6
        )


def test_an_observation_that_float32_cannot_show_is_refused(cli):
    class Clock(Track):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

        def observe(self):
            return np.array([1.7e9 + self.target])

    run = train(Clock, 64, data=TINY, model=SMALL)
    assert "cannot show entry 0" in cli(f"export {run} --to policy.onnx", status=1).err


@pytest.mark.slow
def test_every_export_carries_its_layout(cli):
    run = train("probe_envs:Privileged-v0", 64, data=TINY, model=SMALL | {"recurrent": True})
    cli(f"export {run} --to policy.onnx --opset 17")
    cli(f"export {run} --to policy.pt2 --dtype float32")
    text = (
        onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map["lit_dppo"]
    )
    torch.export.load("policy.pt2", extra_files=(files := {"lit_dppo": ""}))
    assert (
        json.loads(files["lit_dppo"])
        == json.loads(text)
        == {
            "version": lit_dppo.__version__,
            "observation": {
                "shape": [3],
                "parts": [
                    {"name": "sensor", "start": 0, "size": 2},
                    {"name": "secret", "start": 2, "size": 1},
                ],
            },
            "action": {"shape": [1], "low": [-1], "high": [1], "whole_numbers": False},
            "state": {"shape": [128]},
        }
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("a.onnx --opset 12", "13"),
        ("a.pt2 --opset 13", "for .onnx files"),
        slow("a.onnx --opset 99", "opset 99"),
    ],
)
def test_an_opset_that_cannot_be_written_is_refused(flags, words, cli):
    run = train("Pendulum-v1", 64, data=TINY, model=SMALL)
    assert words in cli(f"export {run} --to {flags}", status=2).err
    assert not list(Path().glob("a.*"))
