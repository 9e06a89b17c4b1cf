"""The real mjlab, which needs an environment of its own. `make test-mjlab` runs this."""

import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import Process, command, logged, summary, wait_until
from mjlab.utils.torch import configure_torch_backends
from PIL import Image

import lit_dppo

CARTPOLE = "mjlab:Mjlab-Cartpole-Balance"
ROUGH = "mjlab:Mjlab-Velocity-Rough-Unitree-Go1"
SHORT = {"episode_length_s": 0.2}  # ten steps
SMALL = {"hidden_sizes": [16], "epochs": 1}


class Curricula(lit_dppo.RunCallback):
    """Notes them before each iteration's evaluation, or with an order of 3, after it."""

    def __init__(self, order):
        self.order = order
        self.seen = []

    @property
    def state_key(self):
        return f"Curricula{self.order}"

    def on_iteration_end(self, run):
        env = run.env.simulator.env.unwrapped
        terrain = env.scene.terrain
        if self.order == 0 and run.progress.iteration == 1:  # so that they differ from a new one's
            everyone = torch.ones(16, dtype=torch.bool)
            terrain.update_env_origins(torch.arange(16), everyone, ~everyone)
        self.seen.append((env.common_step_counter, terrain.terrain_levels.tolist()))
        self.distance = (env.scene["robot"].data.root_link_pos_w - terrain.env_origins).norm(dim=1)

    on_run_start = on_iteration_end


def test_cartpole_reaches_nine_tenths_of_its_best_return():
    command(f"run --env {CARTPOLE} --steps 1e5 --seed 401 --out run")
    assert summary("run")["verdict"] == "learnt"
    score = json.loads(Process("evaluate run --json").finish().splitlines()[-1])
    assert score["mean"] > 0.9 * 50  # a reward of at most 1 per second, for 50 seconds


def test_on_rough_ground_evaluation_leaves_the_curricula_and_a_resume_restores_them(cli):
    configure_torch_backends()
    before = Curricula(order=0)
    after = Curricula(order=3)
    options = {"data": {"num_envs": 16, "rollout_steps": 8}, "model": SMALL, "eval_every": 128}
    trainer = {"callbacks": [before, after]}
    run = lit_dppo.train(ROUGH, env_kwargs=SHORT, steps=384, trainer=trainer, **options)
    assert before.seen == after.seen and len(logged(run, "eval/return")) == 3
    assert [counter for counter, _ in after.seen] == [0, 8, 16, 24]
    assert after.seen[0][1] != after.seen[-1][1] and max(after.seen[-1][1]) > 0

    resumed = Curricula(order=0)
    lit_dppo.train(resume=run, steps=512, eval_every=0, trainer={"callbacks": [resumed]})
    assert resumed.seen[0] == after.seen[-1] and resumed.seen[1][0] == 32
    assert resumed.distance.max() < 2  # each robot stands on its own terrain

    cli(f"export {run} --to policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["lit_dppo"])
    task = metadata["task"]
    size = sum(np.prod(term["shape"]) for term in task["observation_terms"]["actor"])
    assert metadata["observation"]["shape"] == [size]
    assert task["control_period"] == pytest.approx(0.02)
    assert task["action_terms"][0]["targets"] == task["joint_names"]
    for key in ("joint_stiffness", "joint_damping", "default_joint_pos", "action_scale"):
        assert len(task[key]) == 12
    assert session.run(None, {"observation": np.zeros((1, size), "f")})[0].shape == (1, 12)

    cli(f"play {run} --video clip.gif")
    assert np.array(Image.open("clip.gif").convert("L")).std() > 5


def test_a_seed_repeats_with_two_ranks_and_check_passes():
    flags = f"--env {CARTPOLE} --data.env_kwargs.episode_length_s 1 --steps 8192 --devices 2"
    weights = []
    for name in ("first", "second"):
        assert command(f"run {flags} --out {name}").count("Building 64 copies") == 4
        weights.append(torch.load(f"{name}/checkpoints/last.ckpt")["state_dict"])
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    printed = command(f"run --env {CARTPOLE} --devices 2 --print_config")
    assert "num_envs: 128" in printed
    report = command(f"check --env {CARTPOLE} --steps 50")
    assert "problems: 0" in report and report.count("Building") == 1


def test_a_signal_stops_the_evaluation_of_a_play_config():
    flags = "--data.eval_env_kwargs.play true --data.num_envs 4 --eval-every 1 --out run"
    process = Process(f"run --env {CARTPOLE} {flags}")
    wait_until(lambda: list(Path("run").glob("summary.json")), seconds=600)
    time.sleep(10)  # the first iteration takes a second, and its evaluation minutes
    process.popen.terminate()
    process.finish(status=143)
    assert summary("run")["status"] == "interrupted"
    assert "had not ended" not in process.output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env mjlab:Mjlab-Cartpole-Balanse", "Did you mean Mjlab-Cartpole-Balance"),
        (f"--env {CARTPOLE} --data.env_kwargs.episode_lenght_s 1", "Did you mean episode_length_s"),
    ],
)
def test_a_slip_is_named(flags, message, cli):
    assert message in cli(f"run {flags}", status=2).err
