"""Hindsight, demonstrations and a teacher, with default settings. Scores are of 100 new episodes.

pip install gymnasium-robotics    # `reach` also needs mujoco==3.3.0
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from harness import SEEDS, print_machine

import lit_dppo
from lit_dppo.tasks import Lift

EPISODES = 100
GOAL_TASKS = {
    "reach": ("gymnasium_robotics:FetchReach-v4", 20_000),
    "maze": ("gymnasium_robotics:PointMaze_UMaze-v3", 100_000),
}
CAR = "MountainCarContinuous-v0"


def train(name, env, out, options, **settings):
    """Prints the score of the policy that the run stands for, and gives the run."""
    settings["model"] = settings.get("model", {}) | options.model
    settings["steps"] = options.steps or settings.get("steps")
    trainer = {"enable_progress_bar": False}
    started = time.perf_counter()
    run = lit_dppo.train(env, out=out, workers=options.workers, trainer=trainer, **settings)
    seconds = time.perf_counter() - started
    score = lit_dppo.evaluate(run, episodes=EPISODES)
    summary = json.loads((run / "summary.json").read_text())
    line = f"{name}, seed {settings['seed']}: a return of {score.mean:.3f}"
    if score.success_rate is not None:
        line += f", {score.success_rate:.0%} success"
    if summary["demo_return"] is not None:
        line += f" (demonstrations {summary['demo_return']:.3f})"
    print(f"{line} after {summary['env_steps']:,} steps and {seconds:.0f} s", flush=True)
    return run


def goals(options, seed, out):
    env, steps = GOAL_TASKS[options.case]
    if options.sb3:
        sb3_hindsight(env, options.steps or steps, seed)
    else:
        train(options.case, env, out, options, seed=seed, steps=steps, model={"class_path": "SAC"})


def sb3_hindsight(env, steps, seed):
    """SB3's SAC with its HerReplayBuffer, and otherwise its defaults."""
    from stable_baselines3 import SAC, HerReplayBuffer

    started = time.perf_counter()
    settings = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 1000, "seed": seed}
    model = SAC("MultiInputPolicy", gym.make(env), **settings).learn(int(steps))
    seconds = time.perf_counter() - started
    played = gym.make(env)
    successes = 0
    for episode in range(EPISODES):
        observation, _ = played.reset(seed=episode)
        ended = False
        while not ended:
            action, _ = model.predict(observation, deterministic=True)
            observation, _, terminated, truncated, info = played.step(action)
            ended = terminated or truncated
        successes += bool(info.get("is_success", info.get("success")))
    print(f"SB3, seed {seed}: {successes / EPISODES:.0%} success after {seconds:.0f} s", flush=True)


def lift(options, seed, out):
    demos = None if options.no_demos else Lift.demonstrations(20, seed)
    train("lift", "Lift-v0", out, options, seed=seed, demos=demos)


def car(options, seed, out):
    demos = None if options.no_demos else mediocre_drives(20, seed)
    train("car", CAR, out, options, seed=seed, steps=300_000, demos=demos)


def mediocre_drives(count, seed):
    """A clumsy driver pushes the way that the car is going, and wastes much fuel."""
    random = np.random.default_rng(seed)
    env = gym.make(CAR)
    episodes = []
    for _ in range(count):
        episode = {"observations": [env.reset(seed=int(random.integers(2**31)))[0]]}
        episode |= {key: [] for key in ("actions", "rewards", "terminations", "truncations")}
        while not any(episode["terminations"][-1:] + episode["truncations"][-1:]):
            push = 0.3 * np.sign(episode["observations"][-1][1]) + random.normal(0, 1, 1)
            action = push.clip(-1, 1).astype(np.float32)
            observation, *outcome, _ = env.step(action)
            for rows, row in zip(episode.values(), (observation, action, *outcome), strict=True):
                rows.append(row)
        episodes.append(episode)
    return episodes


def student(options, seed, out):
    """The teacher's actor reads the critic's group, which has the trunk's velocity."""
    knowing = {"actor_keys": ["critic"]}
    teacher = train("teacher", "Quadruped-v0", out / "teacher", options, seed=seed, model=knowing)
    steps = json.loads((teacher / "summary.json").read_text())["env_steps"] // 5
    train("student", None, out / "student", options, seed=seed, steps=steps, teacher=teacher)


CASES = {"reach": goals, "maze": goals, "lift": lift, "car": car, "student": student}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--steps", type=float, help="with 1, demonstrations are only cloned")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--model", type=json.loads, default={}, help="further settings, as JSON")
    parser.add_argument("--no-demos", action="store_true")
    parser.add_argument("--sb3", action="store_true", help="for goals, train SB3's HER instead")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    print_machine()
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[options.case](options, seed, (options.keep or Path(scratch)) / str(seed))


if __name__ == "__main__":
    main()
