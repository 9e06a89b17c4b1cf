"""Environments with pictures, masks and nested actions."""

import gymnasium as gym
import numpy as np
from extra_envs import Drifting
from field_envs import GreyCamera
from gymnasium import spaces
from report_envs import Aim, Doors


class Camera(Aim):
    """Random pictures, with a vector on each side if `beside`. Episodes last ten steps."""

    def __init__(self, shape=(12, 12, 3), dtype="uint8", beside=False, **_):
        picture = spaces.Box(0, 1 if dtype == "bool" else 255, tuple(shape), np.dtype(dtype))
        vectors = {"a": spaces.Box(90, 110, (2,)), "z": spaces.Discrete(3)}
        self.observation_space = spaces.Dict(camera=picture, **vectors) if beside else picture

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        if seed is not None:
            self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return self.observation_space.sample()

    def step(self, action):
        self.steps += 1
        return *super().step(action)[:3], self.steps == 10, {}


class Scene(GreyCamera):
    """The grey camera's picture in other units: its black and its white have those values."""

    def __init__(self, shape=(24, 24), dtype="float32", values=(0, 1), bounds=None, key=None):
        self.box = spaces.Box(*map(float, bounds or values), tuple(shape), np.dtype(dtype))
        self.values = values
        self.key = key
        self.observation_space = spaces.Dict({key: self.box}) if key else self.box

    def observe(self):
        picture = self.np_random.integers(0, 100, (24, 24))
        row = self.np_random.integers(22)
        column = round(10.5 * (self.target + 1))
        picture[row : row + 3, column : column + 3] = 255
        picture = np.interp(picture, (0, 255), self.values).astype(self.box.dtype)
        picture = picture.reshape(self.box.shape)
        return {self.key: picture} if self.key else picture


class Choices(Drifting):
    """Its mask changes in every step, and it raises on a forbidden action."""

    ACTIONS = {
        "discrete": spaces.Discrete(5, start=2),
        "multi": spaces.MultiDiscrete([3, 2], start=[-1, 0]),
        "mixed": spaces.Dict(
            arm=spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.Box(-2, 5, (2, 1))]),
            grip=spaces.Box(0, 9, (), np.int32),
            lamp=spaces.MultiBinary(1),
            zoom=spaces.Box(0, 1, (1,), np.float64),
        ),
        "boxes": spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Dict(b=spaces.Box(-9, -5, (1,)))]),
    }
    SIZES = {"discrete": [5], "multi": [3, 2], "mixed": [3, 2, 2], "boxes": []}

    def __init__(self, actions="discrete", source="method", empty_at=None):
        self.kind, self.source, self.empty_at = actions, source, empty_at
        self.action_space, self.sizes = self.ACTIONS[actions], self.SIZES[actions]
        if source == "observation":
            mask = spaces.MultiBinary(sum(self.sizes))
            self.observation_space = spaces.Dict(action_mask=mask, x=self.observation_space)

    def __getattr__(self, name):
        if name == "action_masks" and vars(self).get("source") == "method":
            return lambda: np.concatenate(self.masks)
        raise AttributeError(name)

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        return self._offer(observation, is_over=False)

    def step(self, action):
        assert self.action_space.contains(action), action
        for mask, choice in zip(self.masks, self.choices_in(action), strict=True):
            assert mask[choice] or not self.source, "that action is forbidden"
        ends = bool(self.np_random.random() < 0.1)
        observation, info = self._offer(self.observe(), ends)
        return observation, float(self.np_random.random()), ends, False, info

    def choices_in(self, action):
        if self.kind == "mixed":
            return [*action["arm"][0], *action["lamp"]]
        return np.ravel(action - self.action_space.start) if self.sizes else []

    def _offer(self, observation, is_over):
        is_empty = is_over or self.age == self.empty_at
        self.masks = [self.np_random.permutation(n) < n / 2 * (not is_empty) for n in self.sizes]
        parts = tuple(mask.astype(np.int8) for mask in self.masks)
        if self.source == "observation":
            return {"action_mask": np.concatenate(parts), "x": observation}, {}
        return observation, {"action_mask": parts} if self.source == "info" else {}


class BadDoors(Doors):
    def __init__(self, mask):
        self.action_masks = lambda: mask


def vectorized(num_envs, mode, **kwargs):
    return gym.vector.SyncVectorEnv([lambda: Choices(**kwargs)] * num_envs, autoreset_mode=mode)
