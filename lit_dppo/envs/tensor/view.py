"""A tensor simulator's first copy, as an ordinary environment."""

import copy

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.spaces.nested import row_of
from lit_dppo.envs.tensor.simulator import Groups, TensorSimulator
from lit_dppo.envs.wrappers import BatchView


class TensorView(BatchView):
    """For `play` and `check`, whose simulator has one copy."""

    def __init__(self, simulator: TensorSimulator) -> None:
        self.simulator = simulator
        self.batch = env = simulator.env
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self.max_episode_steps = simulator.episode_limit
        self.dt = getattr(simulator.core, "step_dt", 0)
        self._inner = env if hasattr(env, "render") else simulator.core
        self.metadata = dict(getattr(self._inner, "metadata", {"render_modes": []}))
        self.render_mode = getattr(self._inner, "render_mode", None)

    @torch.no_grad()
    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        """Begin an episode. A simulator with no `reset` goes on from where it is."""
        super().reset(seed=seed)
        if seed is not None:
            self.simulator.seed(seed)
        self.simulator.reset()
        self._observation = _first_row(self.simulator.observe())
        return self._observation, {}

    @torch.no_grad()
    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        """At an episode's end this gives the final observation, as far as it is known."""
        step = self.simulator.step(torch.tensor(np.array([action], np.float32)))
        ended = bool(step.ended[0])
        timed_out = bool(step.timed_out[0])
        self._observation = self._observation | _first_row(
            step.finals if ended else step.observations
        )
        info = {k: v.item() for k, v in step.extras.items() if _is_one_number(v)}
        observation = copy.deepcopy(self._observation)
        return observation, float(step.rewards[0]), ended and not timed_out, timed_out, info

    def render(self) -> np.ndarray | None:
        """Whatever the simulator draws."""
        return self._inner.render()

    def close(self) -> None:
        """Close the simulator."""
        self.simulator.close()


def _first_row(groups: Groups) -> Groups:
    return row_of(_on_host(groups), 0)


def _on_host(groups: Groups) -> Groups:
    return {
        name: _on_host(part) if isinstance(part, dict) else part.cpu().numpy().copy()
        for name, part in groups.items()
    }


def _is_one_number(value: object) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1
