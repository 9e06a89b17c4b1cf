"""How soon a robot follows commands, under our recipe and under rsl_rl's PPO.

Both train on the same batched task, with its physics on every core. Policies are kept every few
seconds, and scored afterwards as `legged.py` scores them. Neither clock has the start-up.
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
from robots import ROBOTS, make, robot_kwargs, score, task_of
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

import lit_dppo
from lit_dppo.config.merging import read_document
from lit_dppo.config.recipes import recipe_named
from lit_dppo.distributed.machine import usable_cores
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.rollout.backends import make_backend

TARGETS = {"Quadruped-v0": 0.15, "Biped-v0": 0.2}  # m/s
INTERVAL_SECONDS = 5


def usual_settings(robot):
    """Isaac Lab's for a Go2 or a G1 on flat ground, where a unit of action is 0.25 or 0.5 rad."""
    is_biped = task_of(robot) == "Biped-v0"
    return {
        "sizes": [256 if is_biped else 128, 128, 128],
        "activation": "elu",
        "std": 1.0,
        "action_unit": 1.0 if is_biped else 0.25 / 0.6,
        "algorithm": {
            "num_learning_epochs": 5,
            "num_mini_batches": 4,
            "gamma": 0.99,
            "lam": 0.95,
            "entropy_coef": 0.008 if is_biped else 0.01,
            "desired_kl": 0.01,
            "learning_rate": 1e-3,
        },
    }


def our_settings(robot):
    """The recipe's, with Adam and an adaptive rate, and without our tied weights."""
    model = read_document(recipe_named(f"{task_of(robot)}_ppo"))["model"]["init_args"]
    return {
        "sizes": model["hidden_sizes"],
        "activation": "swish",
        "std": 2 * np.exp(model["log_std_init"]),
        "action_unit": 1.0,
        "algorithm": {
            "num_learning_epochs": model["epochs"],
            "num_mini_batches": 3,
            "gamma": model["gamma"],
            "lam": model["gae_lambda"],
            "entropy_coef": model["entropy_weight"],
            "desired_kl": 0.03,
            "learning_rate": model["lr"],
        },
    }


class Task(VecEnv):
    """Rewards are per second, as in Isaac Lab."""

    max_episode_length, device, cfg = 500, "cpu", {}

    def __init__(self, num_envs, robot, seed, action_unit):
        spec = EnvSpec(task_of(robot), robot_kwargs(robot))
        layout = Observations(spec.inspect().observation_space)
        threaded = lambda model, count, nthread: Batch(model, count, usable_cores())  # noqa: E731
        with mock.patch("lit_dppo.tasks.simulations.Batch", threaded):
            self.backend = make_backend(
                "mujoco", spec, layout, seed * num_envs + np.arange(num_envs)
            )
        self.num_envs, self.action_unit, self.ids = num_envs, action_unit, np.arange(num_envs)
        self.num_actions = len(self.backend.task.pose)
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


def train_peer(settings, num_envs, robot, seed, seconds):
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
        runner = OnPolicyRunner(Task(num_envs, robot, seed, settings["action_unit"]), config)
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


def train_ours(robot, seed, seconds, copies):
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
        options["data"] = {"num_envs": copies} if copies else {}
        lit_dppo.train(task_of(robot), env_kwargs=robot_kwargs(robot), **options)
        return [(*effort, lit_dppo.load(path).act) for *effort, path in saved]


def report(name, kept, robot):
    """By bisection, which takes the error to fall with time. Gives the seconds, if it got there."""
    env = make(robot)
    scores = functools.cache(lambda index: score(kept[index][2], env))

    def has_reached(index):
        return scores(index)["speed_error"] <= TARGETS[task_of(robot)]

    last = len(kept) - 1
    first = last
    if has_reached(last):
        first = bisect.bisect_left(range(last), True, key=has_reached)
    seconds, steps, _ = kept[first]
    outcome = "reached" if has_reached(first) else "not reached"
    print(f"{name}: {outcome}, {scores(first)} at {seconds:.0f} s and {steps:,} steps", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robot", choices=ROBOTS)
    parser.add_argument("--seed", type=int, default=401)
    parser.add_argument("--counts", nargs="*", type=int, default=[512], help="with usual settings")
    parser.add_argument("--copies", type=int, help="for us and for its usual settings alone")
    parser.add_argument("--seconds", type=int, default=300, help="of our own training")
    parser.add_argument("--patience", type=float, default=3, help="the peer's time, over ours")
    options = parser.parse_args()
    robot = options.robot
    print_machine()
    kept = train_ours(robot, options.seed, options.seconds, options.copies)
    ours = report("lit_dppo", kept, robot)
    peers = [("usual settings", usual_settings(robot), count) for count in options.counts]
    peers.append(("our settings", our_settings(robot), 128))
    if options.copies:
        peers = [("usual settings", usual_settings(robot), options.copies)]
    for name, settings, count in peers:
        kept = train_peer(settings, count, robot, options.seed, options.patience * ours)
        seconds = report(f"rsl_rl, {name}, {count} copies", kept, robot)
        print(f"  {seconds / ours:.1f} times ours", flush=True)


if __name__ == "__main__":
    main()
