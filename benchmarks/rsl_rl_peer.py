"""How soon Go2 follows commands within 0.15 m/s, under our recipe and under rsl_rl's PPO.

Both train on the same batched task, with its physics on every core. Policies are kept every few
seconds, and scored afterwards as `quadrupeds.py` scores them. Neither clock has the start-up.
"""

import argparse
import bisect
import contextlib
import copy
import functools
import io
import tempfile
import time
from unittest import mock

import numpy as np
import torch
from harness import print_machine
from mujoco.batch import Batch
from quadrupeds import robot_kwargs, score
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

import lit_dppo
from lit_dppo.distributed.machine import usable_cores
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.rollout.backends import make_backend

TARGET, INTERVAL_SECONDS = 0.15, 5
# Isaac Lab's for a Go2 on flat ground. There, a unit of action is 0.25 rad, and here 0.6.
USUAL = {"sizes": [128, 128, 128], "activation": "elu", "std": 1.0, "action_unit": 0.25 / 0.6}
USUAL["algorithm"] = {"num_learning_epochs": 5, "num_mini_batches": 4, "gamma": 0.99, "lam": 0.95}
USUAL["algorithm"] |= {"entropy_coef": 0.01, "desired_kl": 0.01, "learning_rate": 1e-3}
# The recipe's, but for SOAP, which rsl_rl lacks.
OURS = {"sizes": [128, 64], "activation": "swish", "std": 2 * np.exp(-1.7), "action_unit": 1.0}
OURS["algorithm"] = {"num_learning_epochs": 2, "num_mini_batches": 3, "gamma": 0.95, "lam": 0.8}
OURS["algorithm"] |= {"entropy_coef": 0.008, "desired_kl": 0.03, "learning_rate": 2e-3}


class Task(VecEnv):
    """Rewards are per second, as in Isaac Lab."""

    num_actions, max_episode_length, device, cfg = 12, 500, "cpu", {}

    def __init__(self, num_envs, kwargs, seed, action_unit):
        spec = EnvSpec("Quadruped-v0", kwargs)
        layout = Observations(spec.inspect().observation_space)
        threaded = lambda model, count, nthread: Batch(model, count, usable_cores())  # noqa: E731
        with mock.patch("lit_dppo.tasks.simulations.Batch", threaded):
            self.backend = make_backend(
                "mujoco", spec, layout, seed * num_envs + np.arange(num_envs)
            )
        self.num_envs, self.action_unit, self.ids = num_envs, action_unit, np.arange(num_envs)
        self.records = self.backend.reset(self.ids)
        self.episode_length_buf = torch.from_numpy(self.backend.task.steps)

    def get_observations(self):
        groups = {name: torch.tensor(self.records[name]).float() for name in ("policy", "critic")}
        return TensorDict(groups, [self.num_envs])

    def step(self, actions):
        step = self.backend.step(self.action_unit * actions.numpy(), self.ids)
        self.records, ended = step.observations, step.terminated | step.truncated
        if ended.any():
            self.records[ended] = self.backend.reset(np.flatnonzero(ended))
        rewards = torch.tensor(step.rewards * self.backend.task.dt).float()
        extras = {"time_outs": torch.tensor(step.truncated & ~step.terminated)}
        return self.get_observations(), rewards, torch.tensor(ended), extras


def train_peer(settings, num_envs, kwargs, seed, seconds):
    """Each kept policy with the seconds and the steps that it took."""
    torch.manual_seed(seed)
    network = {"class_name": "MLPModel", "hidden_dims": settings["sizes"]}
    network |= {"activation": settings["activation"], "obs_normalization": True}
    gaussian = {"class_name": "GaussianDistribution", "init_std": settings["std"]}
    config = {
        "num_steps_per_env": 24,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", **settings["algorithm"]},
        "actor": network | {"distribution_cfg": gaussian},
        "critic": dict(network),
    }
    kept, iterations = [], 0
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(Task(num_envs, kwargs, seed, settings["action_unit"]), config)
        started = time.perf_counter()
        while not kept or kept[-1][0] < seconds:
            runner.learn(1)
            spent, iterations = time.perf_counter() - started, iterations + 1
            if spent >= INTERVAL_SECONDS * (len(kept) + 1):
                actor = copy.deepcopy(runner.alg.actor.as_jit()).eval()
                act = functools.partial(peer_action, actor, settings["action_unit"])
                kept.append((spent, iterations * 24 * num_envs, act))
    return kept


@torch.no_grad()
def peer_action(actor, unit, observation):
    return unit * actor(torch.tensor(observation["policy"][None]).float())[0].numpy()


def train_ours(kwargs, seed, seconds):
    saved = []

    class Keep(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            spent = run.progress.seconds
            if spent >= INTERVAL_SECONDS * (len(saved) + 1):
                saved.append((spent, run.progress.env_steps, run.save(str(len(saved)))))
            if spent >= seconds:
                run.stop()

    with tempfile.TemporaryDirectory() as out:
        trainer = {"callbacks": [Keep()], "enable_progress_bar": False}
        options = {"seed": seed, "eval_every": 0, "trainer": trainer, "out": out}
        lit_dppo.train("Quadruped-v0", env_kwargs=kwargs, **options)
        return [(*effort, lit_dppo.load(path).act) for *effort, path in saved]


def report(name, kept, kwargs):
    """By bisection, which takes the error to fall with time. Gives the seconds, if it got there."""
    error = functools.cache(lambda index: score(kept[index][2], kwargs)["speed_error"])
    last = len(kept) - 1
    first = last
    if error(last) <= TARGET:
        first = bisect.bisect_left(range(last), True, key=lambda index: error(index) <= TARGET)
    seconds, steps, _ = kept[first]
    outcome = "reached" if error(first) <= TARGET else "not reached"
    print(
        f"{name}: {outcome}, {error(first)} m/s at {seconds:.0f} s and {steps:,} steps", flush=True
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=401)
    parser.add_argument("--counts", nargs="+", type=int, default=[128, 512, 2048])
    parser.add_argument("--seconds", type=int, default=75, help="of our own training")
    parser.add_argument("--patience", type=float, default=10, help="the peer's time, over ours")
    options, kwargs = parser.parse_args(), robot_kwargs("go2")
    print_machine()
    ours = report("lit_dppo", train_ours(kwargs, options.seed, options.seconds), kwargs)
    peers = [("usual settings", USUAL, count) for count in options.counts]
    for name, settings, count in [*peers, ("our settings", OURS, 128)]:
        kept = train_peer(settings, count, kwargs, options.seed, options.patience * ours)
        seconds = report(f"rsl_rl, {name}, {count} copies", kept, kwargs)
        print(f"  {seconds / ours:.1f} times ours", flush=True)


if __name__ == "__main__":
    main()
