"""More of what people bring: wrappers that learn, shared files, and MuJoCo models of their own."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.wrappers.utils import RunningMeanStd
from report_envs import Aim, Wage


class FarAim(Aim):
    def observe(self):
        return super().observe() + 1000


class HighWage(Wage):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 50 * reward, *rest


def normalised(env):
    """The usual stack of single-file PPO scripts."""
    env = wrappers.NormalizeObservation(wrappers.TimeLimit(env, 10))
    env = wrappers.TransformObservation(env, lambda o: np.clip(o, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


class Holder(gym.Env):
    """Holds another environment without being a wrapper."""

    observation_space, action_space = Aim.observation_space, Aim.action_space

    def __init__(self):
        self.inner = normalised(HighWage())

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)

    def step(self, action):
        return self.inner.step(action)


class OwnNormaliser(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = RunningMeanStd(shape=env.observation_space.shape)

    def observation(self, observation):
        self.moments.update(observation[None])
        return ((observation - self.moments.mean) / np.sqrt(self.moments.var)).astype(np.float32)


class ThroughFile(gym.Wrapper):
    """Keeps the episode's target in a file, as one does to talk to an outside simulator."""

    def __init__(self, env, slot=0):
        super().__init__(env)
        self.file, self.lock = Path(f"target{slot}").absolute(), Path(f"open{slot}").absolute()
        if self.lock.exists():
            Path("collided").touch()
        self.lock.touch()

    def reset(self, **options):
        result = super().reset(**options)
        self.file.write_text(repr(self.unwrapped.target))
        return result

    def step(self, action):
        self.unwrapped.target = float(self.file.read_text())
        return super().step(action)

    def close(self):
        self.lock.unlink(missing_ok=True)


class Coin(Aim):
    """No seed controls it, and two of its episodes are often the same."""

    def draw(self):
        return float(os.urandom(1)[0] % 2)


class Sluggish(Aim):
    steps = 0

    def step(self, action):
        Sluggish.steps += 1
        time.sleep(0.11)
        return super().step(action)


class EveryGlobal(Aim):
    """Draws from Python's, NumPy's and torch's generators, also as it is built and stepped."""

    def __init__(self):
        self.bias = np.random.normal()

    def step(self, action):
        import torch

        observation, reward, *rest = super().step(action)
        return observation, reward + self.bias + random.random() + torch.rand(()), *rest


class MixedBounds(Aim):
    action_space = spaces.Box(
        np.float32([-1, -np.inf, 100, -50]), np.float32([1, -20, np.inf, np.inf])
    )

    def step(self, action):
        assert self.action_space.contains(action)
        errors = action - np.array([0, -21, 101, 0]) - self.target / 2
        return self.observe(), -np.abs(errors).mean(), False, False, {}


class Turned(Aim):
    observation_space = spaces.Box(-1, 1, (2, 3))

    def observe(self):
        return np.zeros((3, 2), np.float32)


class Talkative(Aim):
    def step(self, action):
        print("stepping", flush=True)
        return super().step(action)


class Asserting(Aim):
    def step(self, action):
        if self.target < 2:
            raise AssertionError


class NeedsOpenCV(Aim):
    def __init__(self):
        raise gym.error.DependencyNotInstalled(
            'opencv is missing, run `pip install "gymnasium[other]"`'
        )


class Burrower(Aim):
    """Enters a folder by a relative path as it is built, and reads from there in each step."""

    def __init__(self):
        os.chdir("assets")

    def answer(self, action):
        return float(Path("gain").read_text()) * super().answer(action)


SLIDER = """
<mujoco>
  <asset><mesh name="rock" vertex="{vertices}"/></asset>
  <worldbody>
    <light pos="0 0 3"/><camera pos="0 -.6 .1" xyaxes="1 0 0 0 0 1"/>
    <geom type="plane" size="3 3 .1"/>
    <body pos="0 0 .09">
      <joint name="push" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
      <geom size=".1" rgba="1 0 0 1"/><geom type="mesh" mesh="rock" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><motor joint="push" gear="50" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


def slider_file(vertices=8):
    """A ball on the ground, with a mesh of so many vertices."""
    points = np.random.default_rng(0).normal(size=(vertices, 3))
    points *= 0.05 / np.linalg.norm(points, axis=1, keepdims=True)
    path = Path(f"slider{vertices}.xml").absolute()
    path.write_text(SLIDER.format(vertices=" ".join(map(str, points.ravel()))))
    return str(path)


class Slider(MujocoEnv):
    """Shows its step count and pays 1. A kick that MuJoCo cannot bear would pay a million."""

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"]}

    def __init__(self, xml, kick_every=0, **kwargs):
        super().__init__(xml, 2, spaces.Box(-np.inf, np.inf, (1,), np.float64), **kwargs)
        self.kick_every, self.steps = kick_every, 0

    def reset_model(self):
        self.age = 0
        return np.zeros(1)

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        kicked = self.kick_every and self.steps % self.kick_every == 0
        if kicked:
            self.data.qvel[0] = 1e12
        self.do_simulation(action, self.frame_skip)
        return np.array([1e6 if kicked else self.age]), 1e6 if kicked else 1.0, False, False, {}


class BareSlider(gym.Env):
    """Written against MuJoCo itself. It changes its model, keeps a view, and reads contacts."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Aim.action_space

    def __init__(self, xml, render_mode=None, eager=False):
        self.model = mujoco.MjModel.from_xml_path(xml)
        self.data, self.render_mode = mujoco.MjData(self.model), render_mode
        self.position = self.data.qpos[:2]
        self.renderer = mujoco.Renderer(self.model, 48, 64) if eager else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.model.opt.timestep = self.np_random.uniform(0.002, 0.004)
        self.model.body_mass[1] = self.np_random.uniform(3, 5)
        mujoco.mj_forward(self.model, self.data)
        return np.zeros(3), {}

    def step(self, action):
        depth = self.data.contact.dist.sum()
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 5)
        return np.append(self.position, depth), self.position[0], False, False, {}

    def render(self):
        self.renderer = self.renderer or mujoco.Renderer(self.model, 48, 64)
        self.renderer.update_scene(self.data, camera=0)
        return self.renderer.render()


for env_class in (Coin, EveryGlobal, MixedBounds, Talkative, Burrower, Slider, BareSlider):
    gym.register(f"{env_class.__name__}-v0", env_class, max_episode_steps=10)
