"""Hindsight experience replay (Andrychowicz et al. 2017), with goals from later in the episode."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_dppo.data.replay import NStepTransitions, Replay
from lit_dppo.data.shaping import Shaping
from lit_dppo.envs.goals import ACHIEVED, DESIRED, Goals, Judge
from lit_dppo.envs.mirror import Reflection
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import RunError, describe
from lit_dppo.rollout.tensor import records


class Hindsight:
    """Gives stored transitions a goal that was achieved later, and pays and ends them anew.

    What a step was paid beyond `compute_reward`, such as a cost of acting, stays. So does a
    termination that its goal did not cause, such as a fall.

    Attributes:
        best_rewards: The goal's highest reward in any `ongoing` step, and in any `terminal` one.
        has_other_rewards: Whether a step was paid anything beyond `compute_reward`.
    """

    def __init__(self, goals: Goals, layout: Observations) -> None:
        self._goals = goals
        self._group = next(group for group in layout.groups if group.name == DESIRED)
        self.best_rewards = {"ongoing": -math.inf, "terminal": -math.inf}
        self.has_other_rewards = False

    def observe(self, replay: Replay, steps: int) -> None:
        """Learns from the replay's newest steps which of the goal's rewards end an episode."""
        indices = replay.newest(steps)
        _, _, paid = self._as_judged(replay, indices)
        terminated = replay.columns["terminated"][indices]
        for kind, rewards in (("ongoing", paid[~terminated]), ("terminal", paid[terminated])):
            if len(rewards):
                self.best_rewards[kind] = max(self.best_rewards[kind], rewards.max().item())
        self.has_other_rewards |= not _are_close(paid, replay.columns["rewards"][indices]).all()

    def transitions(
        self,
        replay: Replay,
        indices: Tensor,
        is_relabelled: Tensor,
        futures: Tensor,
        n_step: int,
        gamma: float,
        shaping: Shaping,
    ) -> NStepTransitions:
        """`futures`, from 0 to 1, say how far into the rest of its episode each new goal lies."""
        steps = (futures * replay.steps_left(indices)).long()
        later = (indices + steps * replay.width) % replay.capacity
        goals = replay.following(later[is_relabelled], [ACHIEVED])[ACHIEVED]

        def outcomes(at: Tensor) -> tuple[Tensor, Tensor]:
            rewards, terminated = replay.outcomes(at)
            achieved, desired, paid = self._as_judged(replay, at[is_relabelled])
            earned = self._ask(self._goals.rewards, achieved, goals)
            failed = terminated[is_relabelled]
            failed[failed.clone()] = ~self._ends(achieved[failed], desired[failed], paid[failed])
            rewards[is_relabelled] = rewards[is_relabelled] - paid + earned
            terminated[is_relabelled] = failed | self._ends(achieved, goals, earned)
            return rewards, terminated

        drawn = replay.transitions(indices, n_step, gamma, shaping, outcomes)
        for observations in (drawn.observations, drawn.next_observations):
            observations[DESIRED][is_relabelled] = goals.to(observations[DESIRED])
        return drawn

    def _as_judged(self, replay: Replay, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What each step achieved, the goal that it really had, and what that paid."""
        after = replay.following(indices, [ACHIEVED, DESIRED])
        desired = replay.observations[DESIRED][indices]
        paid = self._ask(self._goals.rewards, after[ACHIEVED], desired)
        if not torch.equal(desired, after[DESIRED]):  # a new goal may count at once, or only next
            other = self._ask(self._goals.rewards, after[ACHIEVED], after[DESIRED])
            rewards = replay.columns["rewards"][indices]
            counts = _are_close(other, rewards) & ~_are_close(paid, rewards)
            desired = records.where(counts, after[DESIRED], desired)
            paid = other.where(counts, paid)
        return after[ACHIEVED], desired, paid

    def _ends(self, achieved: Tensor, desired: Tensor, rewards: Tensor) -> Tensor:
        """Without `compute_terminated`, by whether only terminal steps were ever paid so much."""
        if self._goals.terminations:
            return self._ask(self._goals.terminations, achieved, desired) != 0
        best = self.best_rewards
        return (rewards > best["ongoing"]) & (best["terminal"] > best["ongoing"])

    def _ask(self, judge: Judge, achieved: Tensor, desired: Tensor) -> Tensor:
        if not len(achieved):
            return torch.zeros(0, device=achieved.device)
        try:
            answers = judge(self._as_observed(achieved), self._as_observed(desired))
            return torch.as_tensor(answers).float().to(achieved.device).reshape(len(achieved))
        except Exception as error:
            raise RunError(
                f"judging a relabelled goal raised {describe(error)}. To train without, set "
                "model.hindsight to 0."
            ) from error

    def _as_observed(self, goals: Tensor) -> Tensor | np.ndarray:
        space = self._group.space
        if self._goals.takes_tensors:
            return goals
        if isinstance(space, spaces.Box):
            return goals.numpy().astype(space.dtype)
        return np.array([spaces.unflatten(space, row) for row in goals.numpy()])


def swapping_goals(layout: Observations) -> Reflection:
    """For observation normalisation: any achieved goal may be seen as a desired one."""
    achieved, desired = (
        layout.entries_of(group) for group in layout.groups if group.name in (ACHIEVED, DESIRED)
    )
    order = np.arange(layout.vector_size)
    if not any(group.name == DESIRED for group in layout.scaled_pictures):
        order[achieved] = desired
        order[desired] = achieved
    return Reflection.of_order(order)


def _are_close(first: Tensor, second: Tensor) -> Tensor:
    return torch.isclose(first, second, rtol=1e-4, atol=1e-6)
