"""Further environments, wrappers, encoders and models, written as a user would write them."""

import os
import subprocess
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from probe_envs import Faulty, Probe, vector


class Drifting(Probe):
    """Observations move on and on, so the filter is different in every iteration."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
    age = 0

    def observe(self):
        self.age += 1
        return vector(self.age / 10, self.np_random.normal())

    def outcome(self, action):
        return action[0], bool(self.np_random.random() < 0.1)


class Counted(Probe):
    """Appends a letter to a file for each call: s for step, c for close."""

    def __init__(self, file):
        self.file = file

    def note(self, letter):
        with open(self.file, "a") as file:
            file.write(letter)

    def step(self, action):
        self.note("s")
        return super().step(action)

    def close(self):
        self.note("c")


class Waiting(Probe):
    """Does not step until a `Counted` has taken so many steps."""

    def __init__(self, file, steps):
        self.file, self.awaited = Path(file), steps

    def step(self, action):
        while self.file.read_text().count("s") < self.awaited:
            time.sleep(0.01)
        return super().step(action)


class ByRank(Probe):
    """Rank 0 sees zeros in episodes of 100 steps; rank 1 sees tens in episodes of 300."""

    def observe(self):
        return vector(10 * int(os.environ["RANK"]))

    def outcome(self, action):
        return 0.0, self.t == 100 + 200 * int(os.environ["RANK"])


class Slow(Probe):
    """Starts a process of its own, as simulators do, and sleeps in every step."""

    def __init__(self, seconds=0.002):
        self.seconds, self.helper = seconds, None

    def outcome(self, action):
        self.helper = self.helper or subprocess.Popen(["sleep", "600"])
        time.sleep(self.seconds)
        return 1.0, self.t == 20


class Numbered(Faulty):
    """Shows how many steps this very instance has taken."""

    def observe(self):
        return vector(self.steps)


class Locked(Drifting):
    """Cannot be pickled."""

    def __init__(self):
        self.lock = threading.Lock()


class Hooked(Locked):
    def state_dict(self):
        return {"age": self.age, "t": self.t}

    def load_state_dict(self, state):
        self.age, self.t = state["age"], state["t"]


class Forgetful(Hooked):
    def load_state_dict(self, state):
        raise KeyError("renamed")


class Picky(Probe):
    """Crashes on the seeds of evaluation, which lie below those of training."""

    def reset(self, *, seed=None, options=None):
        assert seed is None or seed >= 2**30
        return super().reset(seed=seed)


class Unseeded(Probe):
    def observe(self):
        return vector(np.random.default_rng().random())


class Spaces(gym.Env):
    """Random observations from any space; it pays for actions near the top of theirs."""

    OBSERVATIONS = {
        "image": spaces.Box(0, 255, (3, 2, 2), np.uint8),
        "discrete": spaces.Discrete(4, start=-2),
        "text": spaces.Text(3, charset="abc"),
        "nested": spaces.Dict(
            z=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary([2, 2])]),
            a=spaces.Box(-1, 1, (2,), np.float64),
            m=spaces.MultiDiscrete([2, 3], start=[1, -1]),
        ),
        "sequence": spaces.Sequence(spaces.Discrete(2)),
    }
    ACTIONS = {
        "matrix": spaces.Box(-2, 5, (2, 2), np.float64),
        "integers": spaces.Box(0, 9, (2,), np.int32),
        "unbounded": spaces.Box(-np.inf, np.inf, (2,), np.float32),
        "discrete": spaces.Discrete(3, start=4),
        "multi_discrete": spaces.MultiDiscrete([3, 2], start=[-1, 2]),
        "multi_binary": spaces.MultiBinary(3),
        "text": spaces.Dict(a=spaces.Text(2)),
    }

    def __init__(self, observations="nested", actions="matrix"):
        self.observation_space = self.OBSERVATIONS[observations]
        self.action_space = self.ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), float(np.sum(action)), True, False, {}


class TwoCues(Spaces):
    """Shows one of two cues, which differ in one entry. The first asks for the lowest action."""

    CUES = {
        "image": [np.uint8([[[9, 9], [9, 9]]] * 2 + [[[9, 9], [9, last]]]) for last in (0, 255)],
        "discrete": [-2, 1],
        "text": ["abc", "abb"],
        "nested": [
            {"z": (6, np.int8([[0, 1], [bit, 0]])), "a": np.zeros(2), "m": np.array([2, -1])}
            for bit in (0, 1)
        ],
    }

    def __init__(self, observations, actions):
        super().__init__(observations, actions)
        self.cues = self.CUES[observations]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(2)
        return self.cues[self.shown], {}

    def step(self, action):
        _, total, *rest = super().step(action)
        return self.cues[self.shown], total if self.shown else -total, *rest


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Trap:
    """No kind of environment, wrapper or module, so nothing may ever call it."""

    def __init__(self, *arguments, **options):
        Path("sprung").touch()


gym.register("Drifting-v0", Drifting, max_episode_steps=30)
gym.register("Counted-v0", Counted, max_episode_steps=5)
gym.register("Numbered-v0", Numbered, max_episode_steps=1000)
