"""Whether one policy is better than another, from episodes that both have played."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.rollout.messages import LONGEST_EPISODE_STEPS, Episode

_FLIPS = 10_000


def merits(episodes: Sequence[Episode]) -> np.ndarray:
    """What episodes are ranked by: their returns. One that was cut off goes on at its own rate."""
    values = []
    for episode in episodes:
        stretch = LONGEST_EPISODE_STEPS / episode.length if episode.cut_off else 1
        values.append(episode.score * stretch)
    return np.array(values)


def leads(first: Sequence[Episode], second: Sequence[Episode]) -> np.ndarray:
    """By how much `first` is ahead on each seed.

    An unstable simulation may pay anything, so such an episode counts as the worst of the others.
    """
    both = [*first, *second]
    values = merits(both)
    is_unstable = np.array([episode.unstable for episode in both])
    values[is_unstable] = min(values[~is_unstable], default=0)
    return values[: len(first)] - values[len(first) :]


def chance_of(leads: np.ndarray) -> float:
    """How often luck alone gives a mean lead this large: a one-sided paired permutation test."""
    flipped = np.random.default_rng(0).integers(2, size=(_FLIPS, len(leads)), dtype=bool)
    # Swapping the two policies in some pairs keeps the lead, unless those pairs add up to a gain.
    return float(np.mean(np.einsum("fp,p->f", flipped, leads) <= 0))
