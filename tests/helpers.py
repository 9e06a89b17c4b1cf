"""Ways to run the product and to read what it leaves behind."""

import json
import os
import shlex
import subprocess
import sys
import time
import uuid
from pathlib import Path

import gymnasium as gym
import psutil
import torch

import lit_dppo
from lit_dppo.analysis.curves import read_scalars
from lit_dppo.envs.spaces.nested import space_to_plain
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.networks.actor import numpy_weights
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor import actor as numpy_actor
from lit_dppo.networks.rebuilding import rebuild_actor
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.messages import Job, Snapshot

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
COMMAND = str(BIN / "lit-dppo")
TAXI = "Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"
CPU = torch.device("cpu")
TINY = {"num_envs": 4, "rollout_steps": 16}
QUICK = {"minibatch_size": 64}  # enough updates for 20,000 steps to teach an easy task
TINY_FLAGS = "--data.num_envs 4 --data.rollout_steps 16 --eval-every 0"
TINY_TD3 = {
    "hidden_sizes": [16],
    "minibatch_size": 16,
    "warmup_steps": 64,
    "updates_per_step": 0.25,
}
TINY_SAC = TINY_TD3 | {"class_path": "SAC"}


def train(env, steps, driver="run", **options):
    """Inline and without evaluation, unless a test says otherwise."""
    if driver == "fit":  # a setting that only the Trainer has makes `train` use it
        options["trainer"] = options.get("trainer", {}) | {"log_every_n_steps": 1}
    return lit_dppo.train(env, steps=steps, **{"workers": 0, "eval_every": 0} | options)


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def checkpoint(run, name="last"):
    return torch.load(Path(run, "checkpoints", f"{name}.ckpt"), weights_only=True)


def logged(run, tag):
    return read_scalars(Path(run))[tag]


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(first, second, rtol=0, atol=tolerance)


def assert_same_result(first_run, second_run, tolerance=0.0):
    first, second = checkpoint(first_run), checkpoint(second_run)
    assert first["global_step"] == second["global_step"] > 0
    assert_same_weights(first["state_dict"], second["state_dict"], tolerance)
    torch.testing.assert_close(first["filter"], second["filter"], rtol=tolerance, atol=tolerance)


def job_and_snapshot(env, envs=2, steps=8, kwargs=None, backend="gymnasium", **shape):
    spec = EnvSpec(env, kwargs or {})
    facts = spec.inspect()
    spaces = space_to_plain(facts.observation_space), space_to_plain(facts.action_space)
    shape = {"hidden_sizes": [8], "activation": "tanh", "distribution": "gaussian"} | shape
    architecture = Architecture(*spaces, **shape)
    options = {"episode_limit": facts.episode_limit, "in_numpy": numpy_actor.can_act(architecture)}
    job = Job(spec, backend, architecture, range(envs), 0, steps, **options)
    unseen = Filter(Moments.empty(architecture.observations.size), 1e-8, 10)
    return job, Snapshot(0, numpy_weights(rebuild_actor(architecture)), unseen)


def flat(records):
    """The observations of a space with one part."""
    return records["observation"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


class Process:
    """A command in the background. Everything that it starts carries its mark."""

    def __init__(self, line, program=(COMMAND,), **environment):
        self.mark = uuid.uuid4().hex
        self.log = Path(f"{self.mark}.log").absolute()
        variables = os.environ | {"TEST_MARK": self.mark} | environment
        with self.log.open("w") as log:
            command = [*map(str, program), *shlex.split(line)]
            self.popen = subprocess.Popen(command, stdout=log, stderr=log, env=variables)

    @property
    def output(self):
        return self.log.read_text()

    def family(self):
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [p for p in everyone if (p.info["environ"] or {}).get("TEST_MARK") == self.mark]

    def running(self, module):
        return [p for p in self.family() if any(module in part for part in p.info["cmdline"])]

    def finish(self, status=0):
        """Its output, once it has exited with that status and left no process behind."""
        try:
            assert self.popen.wait(360) == status, self.output
            wait_until(lambda: not self.family(), seconds=20)
        finally:
            for process in self.family():
                process.kill()
        return self.output


def command(line, status=0, **options):
    return Process(line, **options).finish(status)
