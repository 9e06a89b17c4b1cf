"""Plays evaluation episodes in a tensor simulator, side by side."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lit_dppo.envs.backends.info_totals import SUCCESS_KEYS
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.seeds import keeping_globals, seed_globals
from lit_dppo.envs.tensor.simulator import TensorSimulator, TensorStep
from lit_dppo.rollout.messages import SAMPLE_STEPS, Episode
from lit_dppo.rollout.tensor.acting import TensorPolicy
from lit_dppo.rollout.tensor.totals import EpisodeTotals, is_finite

_UNREPORTED = -1  # of an episode's success


@keeping_globals()
@torch.no_grad()
def play_episodes(
    simulator: TensorSimulator,
    policy: TensorPolicy,
    seeds: Sequence[int],
    max_steps: int,
    *,
    is_time_limit: bool = False,
    is_interrupted: Callable[[], bool] = lambda: False,
) -> list[Episode]:
    """As many episodes as seeds, or fewer if it is interrupted. Any curriculum stays as it was.

    Each copy plays one in a round, or short episodes would be counted more than long ones.
    Unless `is_time_limit`, `max_steps` only guards against episodes that never end.
    """
    set_progress(simulator.env, 1.0)
    curriculum = simulator.curriculum.save()
    played: list[Episode] = []
    for first in range(0, len(seeds), simulator.count):
        seed_globals(seeds[first])
        simulator.seed(seeds[first])
        simulator.reset()
        count = min(simulator.count, len(seeds) - first)
        try:
            played += _play_round(simulator, policy, count, max_steps, is_interrupted)
        finally:
            simulator.curriculum.load(curriculum)
        if not is_time_limit and any(episode.cut_off for episode in played):
            max_steps = min(max_steps, SAMPLE_STEPS)  # there is no score, so the rest may be short
    return played


def _play_round(
    simulator: TensorSimulator,
    policy: TensorPolicy,
    count: int,
    max_steps: int,
    is_interrupted: Callable[[], bool],
) -> list[Episode]:
    """Without a `reset`, a copy that is inside an episode first waits for its next one."""
    device = policy.device
    # Spread out, because neighbours stand on the same kind of terrain.
    rows = torch.arange(count, device=device) * simulator.count // count
    totals = EpisodeTotals(policy.layout, simulator.name, range(simulator.count), device)
    scores = torch.zeros_like(totals.scores[rows])
    lengths = torch.zeros_like(rows)
    successes = torch.full_like(rows, _UNREPORTED)
    is_playing = simulator.is_at_start.to(device)[rows]
    is_done = torch.zeros_like(is_playing)
    is_cut_off = torch.zeros_like(is_playing)
    longest_wait = max(max_steps, simulator.episode_limit or 0)
    observations = policy.records(simulator.observe())
    states = policy.zero_states(simulator.count)
    for steps in itertools.count(1):
        if is_interrupted():
            return []
        actions, states = policy.play(observations, states)
        step = simulator.step(policy.decode(actions))
        observations = policy.records(step.observations)
        rewards = step.rewards.to(scores)
        ended = step.ended.to(device)
        states = states * ~ended[:, None]
        if not is_finite([rewards, *observations.values()]):
            totals.require_finite(observations, rewards, steps_on=1)
        totals.add(rewards, ended)

        scores += rewards[rows] * is_playing
        lengths += is_playing
        is_last = is_playing & (ended[rows] | (lengths >= max_steps))
        is_cut_off |= is_last & ~ended[rows]
        if (success := _success(step)) is not None:
            successes = torch.where(is_last, success.to(device)[rows].long(), successes)
        is_done |= is_last
        is_playing = ~is_done & (is_playing | ended[rows] | (steps >= longest_wait))
        if is_done.all():
            break
    columns = [each.tolist() for each in (scores, lengths, rows, is_cut_off, successes)]
    return [
        Episode(score, length, row, cut_off=cut, success=None if won == _UNREPORTED else bool(won))
        for score, length, row, cut, won in zip(*columns, strict=True)
    ]


def _success(step: TensorStep) -> Tensor | None:
    for key in SUCCESS_KEYS:
        if key in step.extras:
            values = step.extras[key]
            is_per_row = getattr(values, "shape", ())[:1] == step.ended.shape
            return torch.as_tensor(values).reshape(-1) != 0 if is_per_row else None
    return None
