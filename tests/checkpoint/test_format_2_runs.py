"""Run folders in checkpoint format 2. They stand for what users have: never regenerate them.

Only the public interface is used here, so that this file outlives any change of the inside.
"""

import json
import shutil

import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, TINY, summary
from lightning.pytorch import Trainer
from numpy.testing import assert_allclose

import lit_dppo
from lit_dppo.tasks import Quadruped

STORED = ROOT / "tests" / "fixtures" / "format_2_runs"
FOLDERS = [
    "ppo_defaults",
    "sac_replay",
    "quadruped",
    "picture_and_vector",
    "masks",
    "dict_actions",
    "vector_env",
    "tensor_simulator",
    "own_subclass",
]
RUNS = [*FOLDERS, "own_trainer/model.ckpt"]
SAME_WEIGHTS = {"rtol": 1e-5, "atol": 1e-5}
# Another processor's rounding stays far below this, and lost episodes or replay far above it.
SAME_TRAINING = {"rtol": 1e-4, "atol": 1e-4}
# torch's default exporter takes seconds for any policy, and the one for older opsets does not.
EXPORTERS = ["--opset 17", pytest.param("", marks=pytest.mark.long, id="default")]
DRIVERS = ["run", pytest.param("fit", marks=pytest.mark.slow)]


def copy_of(run):
    """Copies the run to the current folder, and gives what its release made of it."""
    name = run.partition("/")[0]
    shutil.copytree(STORED / name, name, ignore=shutil.ignore_patterns("expected.json"))
    return json.loads((STORED / name / "expected.json").read_text())


def skip_on_other_physics(run):
    if run == "quadruped" and mujoco.mj_version() < 4_000_000:
        pytest.skip("it was stored with MuJoCo 4's physics")


def side_by_side(action):
    return np.hstack(list(action.values())) if isinstance(action, dict) else action


def assert_answers(run, asked, expected, tolerance):
    policy = lit_dppo.load(run)
    observations = policy.observation_space.from_jsonable(asked["observations"])
    actions = [
        side_by_side(policy.act(observation, mask=mask))
        for observation, mask in zip(observations, asked["masks"], strict=True)
    ]
    values = [policy.value(observation) for observation in observations]
    assert_allclose(actions, expected["actions"], **tolerance)
    assert_allclose(values, expected["values"], **tolerance)


def assert_went_on_exactly(path, expected):
    resumed = expected["resumed"]
    saved = torch.load(path, weights_only=True)
    assert saved["progress"]["env_steps"] == resumed["env_steps"]
    assert saved["global_step"] == resumed["updates"]
    assert saved["filter"]["count"] == resumed["filter_count"]
    assert_allclose(saved["filter"]["mean"], resumed["filter_mean"], **SAME_TRAINING)
    assert_answers(path, expected, resumed, SAME_TRAINING)


@pytest.mark.parametrize("run", RUNS)
def test_it_gives_the_same_actions_and_values(run):
    expected = copy_of(run)
    assert np.ptp(expected["actions"], axis=0).max() > 0.01  # or they would show little
    assert_answers(run, expected, expected, SAME_WEIGHTS)


@pytest.mark.parametrize("run", RUNS)
def test_it_gets_the_same_scores(run):
    skip_on_other_physics(run)
    expected = copy_of(run)
    score = lit_dppo.evaluate(run, episodes=2, seed=1)
    assert list(score.lengths) == expected["lengths"]
    assert_allclose(score.returns, expected["returns"], **SAME_TRAINING)


@pytest.mark.parametrize("flags", EXPORTERS)
@pytest.mark.parametrize("run", RUNS)
def test_its_export_has_the_same_layout_and_actions(run, flags, cli):
    expected = copy_of(run)
    cli(f"export {run} --to policy.onnx {flags}")
    session = onnxruntime.InferenceSession("policy.onnx")
    feeds = {name: np.float32(rows) for name, rows in expected["export_inputs"].items()}
    [actions] = session.run(["action"], feeds)
    assert_allclose(actions, expected["actions"], **SAME_WEIGHTS)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["lit_dppo"])
    assert {key: metadata[key] for key in expected["export_metadata"]} == expected[
        "export_metadata"
    ]


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("run", FOLDERS)
def test_it_resumes_with_its_settings_environments_and_replay(run, driver, cli):
    skip_on_other_physics(run)
    expected = copy_of(run)
    inline = "--workers 0" if run == "ppo_defaults" else ""  # only to save time
    said = cli(f"{driver} --resume {run} {expected['resume_flags']} {inline}").err
    assert "not exact" not in said and "refilled" not in said
    assert_went_on_exactly(f"{run}/checkpoints/last.ckpt", expected)
    result = summary(run)
    assert result["status"] == "finished"
    assert_allclose(result["return_mean"], expected["resumed"]["return_mean"], **SAME_TRAINING)


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
def test_an_own_trainer_resumes_its_checkpoint():
    expected = copy_of("own_trainer")
    model = lit_dppo.PPO(hidden_sizes=[8], output_gain=1, gamma=0.9)
    data = lit_dppo.RolloutData("stored_envs:StoredPuck-v0", workers=0, **TINY)
    trainer = Trainer(max_epochs=7, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(model, datamodule=data, ckpt_path="own_trainer/model.ckpt")
    trainer.save_checkpoint("resumed.ckpt")
    assert_went_on_exactly("resumed.ckpt", expected)


def test_a_subclass_is_loaded_with_its_own_argument_and_layers():
    from stored_envs_2 import Residual, ResidualPPO

    model = ResidualPPO.load_from_checkpoint(STORED / "own_subclass/checkpoints/last.ckpt")
    assert isinstance(model.network.actor.trunk, Residual)
    assert model.share == model.network.actor.trunk.share == 0.3


@pytest.mark.slow
def test_a_sweep_goes_on_with_the_quadruped_task_that_it_began_with(cli):
    shutil.copytree(STORED / "quadruped_sweep", "sweep")
    cli(
        """sweep --env Quadruped-v0 --env-kwargs '{"max_episode_steps": 20}' --steps 128 """
        "--data.num_envs 4 --data.rollout_steps 16 --model.minibatch_size 32 --workers 0 "
        "--seeds 1 --out sweep"
    )
    released = lit_dppo.load(STORED / "quadruped").observation_space
    assert lit_dppo.load("sweep/seed_0").observation_space == released
    assert Quadruped().observation_space != released
