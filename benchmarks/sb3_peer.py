"""Train Stable-Baselines3 or SBX once, and print its speed and score as one line of JSON.

By default it runs in its fastest set-up for small networks: DummyVecEnv and one torch thread.
SBX, which is Stable-Baselines3 in JAX, is timed after it has compiled.
"""

import argparse
import importlib
import json
import time
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


class StopAtScore(BaseCallback):
    """Evaluates every so many steps, off its own clock, and ends the run at a score."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self.args = args
        self.reached: float | None = None
        self.started = time.perf_counter()

    def _on_step(self) -> bool:
        if self.num_timesteps % self.args.every:
            return True
        before = time.perf_counter()
        result = score(self.model, self.args.env, self.args.episodes)
        self.started += time.perf_counter() - before
        if result >= self.args.stop_at:
            self.reached = result
        return self.reached is None


def build(args: argparse.Namespace) -> BaseAlgorithm:
    algorithm = getattr(importlib.import_module(args.library), args.algorithm)
    seed, settings = args.seed, args.settings
    envs = make_vec_env(args.env, args.num_envs, seed=seed)
    if args.algorithm != "PPO":
        return algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    if settings.pop("linear_schedule", False):
        rate = settings["learning_rate"]
        settings["learning_rate"] = lambda remaining: rate * remaining
    normalized = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
    return algorithm("MlpPolicy", normalized, seed=seed, device="cpu", **settings)


def score(model: BaseAlgorithm, env_id: str, episodes: int) -> float:
    envs: Any = make_vec_env(env_id, episodes, seed=10_000)
    if (trained := model.get_vec_normalize_env()) is not None:
        envs = VecNormalize(envs, training=False, norm_reward=False)
        envs.obs_rms = trained.obs_rms
    return float(evaluate_policy(model, envs, episodes, deterministic=True)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=["PPO", "TD3", "SAC"], default="PPO")
    parser.add_argument(
        "--library", choices=["stable_baselines3", "sbx"], default="stable_baselines3"
    )
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--settings", type=json.loads, default={})
    parser.add_argument("--episodes", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--every", type=int, help="steps between evaluations")
    parser.add_argument("--stop-at", type=float, default=float("inf"), help="a score")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    model = build(args)
    if args.library == "sbx":
        model.learn(128)
    stopper = StopAtScore(args)
    model.learn(args.steps, callback=stopper if args.every else None)
    seconds = time.perf_counter() - stopper.started
    steps = model.num_timesteps
    result = {"seconds": seconds, "env_steps": steps, "steps_per_second": steps / seconds}
    if stopper.reached is not None:
        result["score"] = stopper.reached
    elif args.episodes:
        result["score"] = score(model, args.env, args.episodes)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
