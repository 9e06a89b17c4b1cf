"""The learner's time per update on the CPU and on a GPU, for the automatic choice between them."""

import argparse
import tempfile
import time

import gymnasium as gym
import numpy as np
from harness import print_machine

import lit_dppo
from lit_dppo.runtime.workload import workload_of

VECTOR, PICTURE = gym.spaces.Box(-1, 1, (32,)), gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
CASES = {
    "small": (VECTOR, {"hidden_sizes": [64, 64]}),
    "medium": (VECTOR, {"hidden_sizes": [256, 256]}),
    "wide": (VECTOR, {"hidden_sizes": [1024, 1024]}),
    "TD3": (VECTOR, {"class_path": "TD3", "warmup_steps": 0, "updates_per_step": 0.05}),
    "convolutional": (PICTURE, {"epochs": 2}),
}


class Noise(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (6,))

    def __init__(self, case):
        self.observation_space = CASES[case][0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action[0]), self.np_random.random() < 0.02, False, {}


def measure(case, accelerator):
    """Milliseconds per update, with what the learner does around it, and the update's size."""
    times, sizes = [], []

    class Note(lit_dppo.RunCallback):
        def on_run_start(self, run):
            self.since, self.updates = time.perf_counter(), 0
            sizes.append(workload_of(run).update_size)

        def on_iteration_end(self, run):
            seconds = time.perf_counter() - self.since - run._rollouts.seconds_waited
            times.append(seconds / (run.progress.updates - self.updates))
            self.since, self.updates = time.perf_counter(), run.progress.updates

    with tempfile.TemporaryDirectory() as out:
        lit_dppo.train(
            Noise,
            env_kwargs={"case": case},
            model=CASES[case][1],
            data={"num_envs": 16, "rollout_steps": 64},
            trainer={"accelerator": accelerator, "callbacks": [Note()]},
            steps=8 * 1024,
            workers=0,
            eval_every=0,
            out=out,
        )
    return 1000 * np.median(times), sizes[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accelerators", nargs="+", default=["cpu", "cuda"])
    accelerators = parser.parse_args().accelerators
    print_machine()
    for case in CASES:
        results = {name: measure(case, name) for name in accelerators}
        times = ", ".join(f"{name} {each:.1f} ms" for name, (each, _) in results.items())
        print(f"{case}, {results[accelerators[0]][1]:.0e} multiplications: {times}", flush=True)


if __name__ == "__main__":
    main()
