"""Environments with goals, for hindsight, and easy ones with known experts, for imitation."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from lit_dppo import MujocoTask


def goal_space(size):
    keys = ("observation", "achieved_goal", "desired_goal")
    return spaces.Dict({key: spaces.Box(-99, 99, (size,)) for key in keys})


class Line(gym.Env):
    """Moves one place in each step, whatever the action. Its goal pays 1, and elsewhere costs 1."""

    observation_space = goal_space(1)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, goal=50, ends=False, cliff=None, toll=0.0, length=4):
        self.goal = goal
        self.ends = ends
        self.cliff = cliff
        self.toll = toll
        self.length = length
        self.start = -10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = (self.start + 10) % 90  # so that a place tells its episode
        self.place = self.start
        return self.observe(), {}

    def observe(self):
        values = {"observation": self.place, "achieved_goal": self.place}
        values["desired_goal"] = self.start + self.goal
        return {key: np.array([value], np.float32) for key, value in values.items()}

    def step(self, action):
        self.place += 1
        steps = self.place - self.start
        reached = steps == self.goal
        terminated = (self.ends and reached) or steps == self.cliff
        return self.observe(), 2.0 * reached - 1 - self.toll, terminated, steps == self.length, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 2.0 * (achieved_goal == desired_goal).all(axis=-1) - 1


class DeclaredLine(Line):
    """It says what ends an episode, and for one goal at a time."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 if np.array_equal(achieved_goal, desired_goal) else -1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.ends and np.array_equal(achieved_goal, desired_goal)


class NeedsInfo(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["distance"]


def scaled_line(**kwargs):
    return gym.wrappers.TransformReward(Line(**kwargs), lambda reward: 10 * reward)


def lines(num_envs, mode="sync"):
    kind = gym.vector.SyncVectorEnv if mode == "sync" else gym.vector.AsyncVectorEnv
    return kind([Line] * num_envs)


class Cube(gym.Env):
    """A point has ten steps to come close to a goal that never varies, which chance never does."""

    observation_space = goal_space(3)
    action_space = spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform(-0.3, 0.3, 3)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        values = {"observation": self.point, "achieved_goal": self.point}
        return values | {"desired_goal": np.array([0.8, -0.8, 0.8])}

    def step(self, action):
        self.point = self.point + 0.25 * action
        self.steps += 1
        seen = self.observe()
        reward = float(self.compute_reward(self.point, seen["desired_goal"], {}))
        return seen, reward, reward > 0, self.steps == 10, {"is_success": reward > 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.compute_reward(achieved_goal, desired_goal, info) > 0


class Slider(MujocoTask):
    mjcf = """<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0"/>
    <geom size=".1" mass="1"/></body></worldbody>
    <actuator><velocity joint="x" kv="50" ctrlrange="-1 1"/></actuator></mujoco>"""
    frame_skip = 20
    max_episode_steps = 8

    def observe(self):
        goal = np.full((self.num_envs, 1), 5.0)
        return {"observation": self.sim.qvel, "achieved_goal": self.sim.qpos, "desired_goal": goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (np.abs(achieved_goal - desired_goal)[:, 0] < 1e-3)

    def reward_terms(self):
        return {"goal": self.compute_reward(self.sim.qpos, 5.0, {})}


class TensorLine:
    """A tensor simulator like `Line`."""

    num_actions = 1
    max_episode_length = 4
    obs_groups = {"actor": ["achieved_goal", "desired_goal"]}

    def __init__(self, num_envs, device="cpu"):
        self.num_envs = num_envs
        self.device = device
        self.place = torch.zeros(num_envs, 1, device=device)

    def get_observations(self):
        return {"achieved_goal": self.place, "desired_goal": torch.full_like(self.place, 50)}

    def step(self, actions):
        self.place = self.place + 1
        finals = self.get_observations()
        ended = self.place[:, 0] == 4
        self.place = self.place * ~ended[:, None]
        extras = {"time_outs": ended, "final_obs": finals}
        return self.get_observations(), -torch.ones_like(self.place[:, 0]), ended, extras

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 2.0 * (achieved_goal == desired_goal)[:, 0] - 1


class Cue(gym.Env):
    """Three steps. Answer a cue, which `hint` shows only at first, and `truth` and `lamp` always.

    Actions lie between 0 and 4, or are a choice of two. The right answer to -1 is 1, and to 1 is 3.
    """

    observation_space = spaces.Dict(
        hint=spaces.Box(-1, 1, (1,)),
        truth=spaces.Box(0, 2000, (1,)),
        lamp=spaces.Box(0, 255, (8, 8, 1), np.uint8),
    )

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(2, start=1) if discrete else spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.choice([-1, 1])
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return {
            "hint": np.array([self.cue * (self.steps == 0)], np.float32),
            "truth": np.array([1000 + self.cue], np.float32),
            "lamp": np.full((8, 8, 1), 128 + 100 * self.cue, np.uint8),
        }

    def answer(self):
        is_discrete = isinstance(self.action_space, spaces.Discrete)
        return 1 + (self.cue > 0) if is_discrete else np.array([2.0 + self.cue], np.float32)

    def step(self, action):
        reward = -float(np.abs(action - self.answer()).sum())
        self.steps += 1
        return self.observe(), reward, self.steps == 3, False, {}


class UnpaidCue(Cue):
    """Only imitation can teach it."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


def demonstrate(env, act, count):
    """Episodes as people collect them: a list of steps for each key."""
    episodes = []
    for seed in range(count):
        episode = {"observations": [env.reset(seed=seed)[0]]}
        episode |= {key: [] for key in ("actions", "rewards", "terminations", "truncations")}
        while not any(episode["terminations"] + episode["truncations"]):
            action = act(episode["observations"][-1])
            observation, *outcome, _ = env.step(action)
            for rows, row in zip(episode.values(), (observation, action, *outcome), strict=True):
                rows.append(row)
        episodes.append(episode)
    return episodes


def cue_demos(count=8, **kwargs):
    env = Cue(**kwargs)
    return demonstrate(env, lambda _: env.answer(), count)
