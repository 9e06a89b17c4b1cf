"""Train Stable-Baselines3 once, and print its speed and score as one line of JSON.

By default it runs in its fastest set-up for small networks: DummyVecEnv and one torch thread.
"""

import argparse
import json
import time
from typing import Any

import torch
from stable_baselines3 import PPO, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


class Curve(BaseCallback):
    """Records (steps, seconds, mean of the last 100 training returns) after each rollout."""

    def __init__(self) -> None:
        super().__init__()
        self.points: list[tuple[int, float, float]] = []
        self.started = time.perf_counter()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        returns = [episode["r"] for episode in self.model.ep_info_buffer or []]
        if returns:
            seconds = time.perf_counter() - self.started
            self.points.append((self.num_timesteps, seconds, sum(returns) / len(returns)))


def build(
    algorithm: str, env_id: str, num_envs: int, seed: int, settings: dict[str, Any]
) -> BaseAlgorithm:
    envs = make_vec_env(env_id, num_envs, seed=seed)
    if algorithm == "TD3":
        return TD3("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    if settings.pop("linear_schedule", False):
        rate = settings["learning_rate"]
        settings["learning_rate"] = lambda remaining: rate * remaining
    normalized = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
    return PPO("MlpPolicy", normalized, seed=seed, device="cpu", **settings)


def score(model: BaseAlgorithm, env_id: str, episodes: int) -> float:
    envs: Any = make_vec_env(env_id, 1, seed=10_000)
    if (trained := model.get_vec_normalize_env()) is not None:
        envs = VecNormalize(envs, training=False, norm_reward=False)
        envs.obs_rms = trained.obs_rms
    return float(evaluate_policy(model, envs, episodes, deterministic=True)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", choices=["PPO", "TD3"], default="PPO")
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--settings", type=json.loads, default={})
    parser.add_argument("--episodes", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    model = build(args.algorithm, args.env, args.num_envs, args.seed, args.settings)
    curve = Curve()
    model.learn(args.steps, callback=curve if args.episodes else None)
    seconds = time.perf_counter() - curve.started
    result = {"seconds": seconds, "steps_per_second": model.num_timesteps / seconds}
    if args.episodes:
        result |= {"score": score(model, args.env, args.episodes), "curve": curve.points}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
