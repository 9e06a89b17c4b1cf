"""Every random stream of a run, derived from its one seed."""

import contextlib
import enum
import random
import sys
from collections.abc import Iterator

import numpy as np

_HALF = 2**30  # EnvPool takes 31-bit seeds: training has the upper half, evaluation the lower


class Stream(enum.IntEnum):
    """What random numbers are for. Each purpose draws independently of the others."""

    TRAINING = 0
    ACTIONS = 1
    MINIBATCHES = 2
    WEIGHTS = 3
    EVALUATION = 4
    GATE = 5
    SCORING = 6
    GLOBALS = 7
    COMPARISON = 8
    VERDICT = 9
    DEMOS = 10


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    """The generator of one stream. `position` tells apart its ranks, copies or episodes."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))


def derive_seed(seed: int, stream: Stream, *position: int) -> int:
    """An integer seed. Those of `Stream.TRAINING` never coincide with any other stream's."""
    offset = _HALF if stream is Stream.TRAINING else 0
    return offset + int(generator(seed, stream, *position).integers(_HALF))


# The global generators, which some environments draw from. torch's counts where it is in use.


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def globals_state() -> tuple:
    """The states of Python's, NumPy's and torch's generators. The last is None without torch."""
    torch = sys.modules.get("torch")
    torch_state = torch.get_rng_state().numpy() if torch else None
    return random.getstate(), np.random.get_state(), torch_state


def restore_globals(state: tuple) -> None:
    """Put back what `globals_state` gave."""
    python, numpy, torch_state = state
    random.setstate(python)
    np.random.set_state(numpy)
    if (torch := sys.modules.get("torch")) and torch_state is not None:
        torch.set_rng_state(torch.tensor(torch_state))


@contextlib.contextmanager
def keeping_globals() -> Iterator[None]:
    """Leave the global generators as they were found."""
    state = globals_state()
    try:
        yield
    finally:
        restore_globals(state)
