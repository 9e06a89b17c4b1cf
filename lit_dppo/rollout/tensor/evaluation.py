"""Plays evaluation episodes in a tensor simulator."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.backends.info_totals import SUCCESS_KEYS
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.seeds import Stream, generator, keeping_globals, seed_globals
from lit_dppo.envs.tensors import TensorSimulator, TensorStep
from lit_dppo.rollout.messages import SAMPLE_STEPS, Episode, share
from lit_dppo.rollout.tensor.acting import TensorPolicy
from lit_dppo.rollout.tensor.tape import records_of
from lit_dppo.rollout.tensor.totals import EpisodeTotals


@keeping_globals()
def play_episodes(
    simulator: TensorSimulator, policy: TensorPolicy, seeds: Sequence[int], max_steps: int
) -> tuple[list[Episode], np.ndarray]:
    """As many episodes as seeds, and which copies have ended one in the last step.

    Each copy plays a fixed share of them, or short episodes would be counted more than long ones.
    """
    count = simulator.count
    set_progress(simulator.env, 1.0)
    seed_globals(seeds[0])
    simulator.seed(seeds[0])
    if simulator.can_reset:
        simulator.env.reset()
    totals = EpisodeTotals(policy.layout, simulator.name, range(count))
    totals.restart(are_whole=simulator.can_reset)
    episodes_left = [len(share(len(seeds), count, row)) for row in range(count)]
    played: list[Episode] = []
    observations = policy.parts(simulator.observe())
    states = policy.zero_states(count)
    random = generator(seeds[0], Stream.ACTIONS)
    while len(played) < len(seeds):
        actions, states = policy.play(observations, states, random)
        step = simulator.step(policy.decode(actions))
        observations = policy.parts(step.observations)
        states = states * ~step.ended.to(policy.device)[:, None]
        ended = step.ended.cpu().numpy()
        rewards = step.rewards.cpu().numpy()
        stopped = ended | (totals.lengths + 1 >= max_steps)
        records = records_of(policy.layout, observations)[None]
        for episode in totals.add(records, records, rewards[None], stopped[None]):
            row = episode.env
            if episodes_left[row] and not ended[row]:  # there is no score, so the rest may be short
                max_steps = min(max_steps, SAMPLE_STEPS)
            if episodes_left[row]:
                episodes_left[row] -= 1
                played.append(episode._replace(cut_off=not ended[row], success=_success(step, row)))
    return sorted(played, key=lambda episode: episode.env), ended


def _success(step: TensorStep, row: int) -> bool | None:
    for key in SUCCESS_KEYS:
        if key in step.extras:
            values = step.extras[key]
            is_per_row = getattr(values, "shape", ())[:1] == step.ended.shape
            return bool(values[row]) if is_per_row else None
    return None
