"""Steps per second and peak memory on Pong, against Stable-Baselines3 with the same network.

pip install ale-py opencv-python-headless

Both use the recipe's settings and Gymnasium's preprocessing. Memory is the proportional set size
of all of a trainer's processes, so that pages that they share count once.
"""

import argparse
import contextlib
import json
import statistics
import sys
import threading
import time

import psutil
from harness import ours, output_of, print_machine


def make_pong():
    import gymnasium as gym

    env = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


def train_peer(steps, vector):
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env

    envs = getattr(vec_env, vector)([make_pong] * 8)
    settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "learning_rate": 2.5e-4}
    model = PPO("CnnPolicy", envs, clip_range=0.1, ent_coef=0.01, device="cpu", **settings)
    started = time.perf_counter()
    model.learn(steps)
    print(json.dumps({"steps_per_second": steps / (time.perf_counter() - started)}))


def with_peak_memory(train):
    """Its steps per second, and the megabytes."""
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.5):
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peak = max(peak, sum(process.memory_full_info().pss for process in family))

    threading.Thread(target=watch, daemon=True).start()
    speed = train()["steps_per_second"]
    done.set()
    return speed, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_240)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", help="train only the peer, with this VecEnv class")
    options = parser.parse_args()
    if options.peer:
        return train_peer(options.steps, options.peer)

    def peer(vector):
        line = sys.executable, __file__, "--peer", vector, "--steps", options.steps
        return json.loads(output_of(*line))

    recipe = f"--config Atari_ppo --steps {options.steps} --eval-every 0"
    contenders = {
        "SB3, DummyVecEnv": lambda: peer("DummyVecEnv"),
        "lit_dppo": lambda: ours(recipe),
        "lit_dppo, --workers 0": lambda: ours(f"{recipe} --workers 0"),
    }
    print_machine()
    rounds = [[with_peak_memory(c) for c in contenders.values()] for _ in range(options.rounds)]
    for name, results in zip(contenders, zip(*rounds, strict=True), strict=True):
        speeds, sizes = zip(*results, strict=True)
        ratios = [speed / others[0][0] for speed, others in zip(speeds, rounds, strict=True)]
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{name}: {statistics.median(speeds):.0f} steps/s, {max(sizes):,.0f} MB ({each} x)")


if __name__ == "__main__":
    main()
