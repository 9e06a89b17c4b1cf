"""MujocoTasks as a user would write them."""

import numpy as np

from lit_dppo import MujocoTask

SLIDER = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/>
      <site name="top"/></body>
  </worldbody>
  <actuator><motor joint="x" ctrlrange="-2 2"/></actuator>
  <sensor><jointvel name="speed" joint="x"/></sensor>
</mujoco>
"""


class Slider(MujocoTask):
    mjcf, frame_skip, max_episode_steps = SLIDER, 2, 10
    weights = {"effort": -0.5}

    def reward_terms(self):
        return {"alive": np.ones(self.num_envs), "effort": self.sim.ctrl[:, 0] ** 2}

    def observe(self):
        return np.hstack([self.sim.qpos, self.sim.qvel])


class Level(Slider):
    weights = {}

    def set_progress(self, fraction):
        self.level = fraction

    def reward_terms(self):
        return {"level": np.full(self.num_envs, self.level)}


class Everything(Slider):
    """Random masses, pushes, noise, a history, a delay, and episodes of uneven lengths."""

    max_episode_steps = 23

    def __init__(self, **options):
        super().__init__(**options)
        self.history, self.delayed = np.zeros((self.num_envs, 3)), np.zeros((self.num_envs, 1))
        self.scales = np.array([1.0, 2.0, 3.0])  # no state, though a batch may have three rows

    def start_episodes(self, ids):
        self.sim.qvel[ids] = self.normal(0, 1, 1, ids)
        self.sim.expand("body_mass")[ids, 1] *= self.uniform(0.5, 2, ids=ids)
        self.sim.set_const(ids)
        self.history[ids] = self.delayed[ids] = 0

    def apply_actions(self, actions):
        self.before = self.sim.site_xpos[:, 0, 0].copy()
        self.sim.ctrl, self.delayed = self.delayed, actions.astype(float)
        self.sim.qvel += self.uniform(-0.1, 0.1, 1)

    def reward_terms(self):
        return super().reward_terms() | {"moved": self.sim.xpos[:, 1, 0] - self.before}

    def terminated(self):
        return np.abs(self.sim.qpos[:, 0]) > 0.15

    def info(self):
        return {"is_success": self.steps > 3}

    def observe(self):
        noisy = self.sim.sensor("speed") + self.normal(0, 0.1, 1)
        self.history = np.hstack([noisy, self.history[:, :-1]])
        return {"policy": self.history * self.scales, "mass": self.sim.expand("body_mass")[:, 1:]}


class WithForces(Everything):
    contact_forces = True


class Exploding(Slider):
    def apply_actions(self, actions):
        self.sim.qvel[self.steps == 3] = 1e12
