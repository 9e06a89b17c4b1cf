"""Run folders in checkpoint format 1. They stand for what users have: never regenerate them.

Only the public interface is used here, so that this file outlives any change of the inside.
"""

import json
import shutil
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, checkpoint, summary
from numpy.testing import assert_allclose

import lit_dppo

STORED = ROOT / "tests" / "fixtures" / "format_1_runs"
RUNS = [
    "soap_overlap",
    "recurrent_beta",
    "dict_actor_keys",
    "uint8_picture",
    "conv1d_stacked",
    "own_encoder",
    "td3_replay",
]
SAME_WEIGHTS = {"rtol": 1e-5, "atol": 1e-5}
# Another processor's rounding stays far below this, and lost episodes or replay far above it.
SAME_TRAINING = {"rtol": 1e-4, "atol": 1e-4}
# torch's default exporter takes seconds for any policy, and the one for older opsets does not.
EXPORTERS = ["--opset 17", pytest.param("", marks=pytest.mark.long, id="default")]
DRIVERS = ["run", pytest.param("fit", marks=pytest.mark.slow)]


def copy_of(name):
    """Copies the folder to the current one, and gives what its release made of it."""
    shutil.copytree(STORED / name, name, ignore=shutil.ignore_patterns("expected.json"))
    return json.loads((STORED / name / "expected.json").read_text())


def assert_answers(run, observations, expected, tolerance):
    """The observations are one sequence, as a recurrent policy needs."""
    policy, values, actions = lit_dppo.load(run), [], []
    for observation in policy.observation_space.from_jsonable(observations):
        values.append(policy.value(observation))
        actions.append(policy.act(observation))
    assert_allclose(actions, expected["actions"], **tolerance)
    assert_allclose(values, expected["values"], **tolerance)


def assert_went_on_exactly(run, said, expected):
    assert "not exact" not in said and "refilled" not in said
    saved, result = checkpoint(run), summary(run)
    assert result["status"] == "finished"
    assert saved["filter"]["count"] == result["env_steps"] == expected["filter_count"]
    assert saved["global_step"] == expected["updates"]
    assert_allclose(saved["filter"]["mean"], expected["filter_mean"], **SAME_TRAINING)
    assert_allclose(result["return_mean"], expected["return_mean"], **SAME_TRAINING)


@pytest.mark.parametrize("name", RUNS)
def test_it_gives_the_same_actions_and_values(name):
    expected = copy_of(name)
    assert np.ptp(expected["actions"], axis=0).max() > 0.05  # or they would show little
    assert_answers(name, expected["observations"], expected, SAME_WEIGHTS)


@pytest.mark.parametrize("flags", EXPORTERS)
@pytest.mark.parametrize("name", RUNS)
def test_it_exports(name, flags, cli):
    expected = copy_of(name)
    cli(f"export {name} --to policy.onnx {flags}")
    session = onnxruntime.InferenceSession("policy.onnx")
    inputs = np.float32(expected["export_inputs"])
    if name == "recurrent_beta":
        state, actions = np.zeros((1, 8), np.float32), []
        for observation in inputs:
            feeds = {"observation": observation[None], "state_in": state}
            [action], state = session.run(["action", "state_out"], feeds)
            actions.append(action)
    else:
        [actions] = session.run(["action"], {"observation": inputs})
    assert_allclose(actions, expected["actions"], **SAME_WEIGHTS)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_with_its_environments_and_replay(name, driver, cli):
    expected = copy_of(name)
    said = cli(f"{driver} --resume {name} {expected['resume_flags']}").err
    assert_went_on_exactly(name, said, expected["resumed"])
    # This holds for SOAP too, as the resume ends before it looks for new axes.
    assert_answers(name, expected["observations"], expected["resumed"], SAME_TRAINING)


@pytest.mark.slow
@pytest.mark.skipif(mujoco.mj_version() < 4_000_000, reason="it was stored with MuJoCo 4's physics")
def test_a_half_done_sweep_goes_on_with_the_same_command(cli):
    expected = copy_of("sweep")
    assert [summary(run)["status"] for run in sorted(Path("sweep").glob("seed_*"))] == [
        "finished",
        "interrupted",
    ]
    printed = cli(expected["command"])

    finished = Path("sweep/seed_0/checkpoints/last.ckpt")
    assert finished.read_bytes() == (STORED / finished).read_bytes()
    assert "from step 320" in printed.err
    assert_went_on_exactly("sweep/seed_1", printed.err, expected["seed_1"])
    # The last seed finds its own SOAP axes, which differ between processors. So judge its settings.
    result, last = summary("sweep/seed_2"), checkpoint("sweep/seed_2")
    assert (result["status"], result["seed"], result["env_steps"]) == ("finished", 2, 448)
    assert last["global_step"] == expected["seed_1"]["updates"]
    assert last["hyper_parameters"] == checkpoint("sweep/seed_1")["hyper_parameters"]
    assert (
        checkpoint("sweep/seed_0")["hyper_parameters"].items() <= last["hyper_parameters"].items()
    )
    [row] = [line.split() for line in printed.out.splitlines() if line.startswith("Hopper-v5")]
    assert row[1:3] == ["PPO", "3"]  # one group, of all three seeds
