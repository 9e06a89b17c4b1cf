"""Every random stream of a run, derived from its one seed."""

import enum

import numpy as np

_HALF = 2**30  # EnvPool takes 31-bit seeds: training has the upper half, evaluation the lower


class Stream(enum.IntEnum):
    TRAINING = 0
    ACTIONS = 1
    MINIBATCHES = 2
    WEIGHTS = 3
    EVALUATION = 4
    GATE = 5
    SCORING = 6
    GLOBALS = 7


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


def derive_seed(seed: int, stream: Stream, *position: int) -> int:
    """An integer seed. Those of `Stream.TRAINING` never coincide with any other stream's."""
    offset = _HALF if stream is Stream.TRAINING else 0
    return offset + int(generator(seed, stream, *position).integers(_HALF))
