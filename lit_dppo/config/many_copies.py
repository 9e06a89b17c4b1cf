"""The defaults that follow `data.num_envs`. Up to an algorithm's `few_copies`, none changes.

Beyond that, further copies make each update larger, and not the updates more. So the time of an
iteration stays about the same when ranks are added along with copies.
"""

import math
from typing import Protocol

from lit_dppo.settings import BaseSettings

_MOST_ITERATIONS = 1500
_COPIES_FOR_WIDE_NETWORKS = 1024
_WIDE_NETWORKS = (512, 256, 128)
_MINIBATCHES_PER_EPOCH = 16
_FEWEST_UPDATES_PER_STEP = 4  # of the whole batch of copies
_SAMPLES_PER_COPY = 4  # in a minibatch from replay
_REPLAY_STEPS = 256  # of each copy
_LARGEST_REPLAY = 2**21  # each rank holds all of it


class Algorithm(Protocol):
    """A model, or its class."""

    default_num_envs: int
    default_rollout_steps: int
    default_steps: int
    few_copies: int
    adapts_rollouts: bool
    staggers_episodes: bool

    @property
    def Settings(self) -> type[BaseSettings]:
        """Declares the `model` settings."""

    def stock_class(self) -> "Algorithm":
        """The one of our algorithms that it is, or extends."""


def default_budget(algorithm: Algorithm, copies: int) -> int:
    """In steps. Larger updates are fewer, so they need more iterations."""
    is_stock = algorithm.default_steps == algorithm.stock_class().default_steps
    if copies <= algorithm.few_copies or not is_stock:
        return algorithm.default_steps
    iterations = min(_MOST_ITERATIONS, copies // 2)
    return max(algorithm.default_steps, iterations * copies * algorithm.default_rollout_steps)


def model_defaults(
    algorithm: Algorithm, copies: int, rollout_steps: int | None
) -> dict[str, object]:
    """Those that differ from the declared ones. A subclass keeps any that it declares anew."""
    if copies <= algorithm.few_copies:
        return {}
    stock = algorithm.stock_class().Settings.defaults()
    samples = copies * (rollout_steps or algorithm.default_rollout_steps)
    values: dict[str, object] = {}
    if copies >= _COPIES_FOR_WIDE_NETWORKS:
        values["hidden_sizes"] = list(_WIDE_NETWORKS)
    if "replay_size" in stock:
        growth = copies / algorithm.few_copies
        updates = max(_FEWEST_UPDATES_PER_STEP, algorithm.few_copies / growth)
        values["updates_per_step"] = updates / copies
        values["minibatch_size"] = _SAMPLES_PER_COPY * copies
        values["warmup_steps"] = max(stock["warmup_steps"], samples)
        values["replay_size"] = max(
            stock["replay_size"], min(_LARGEST_REPLAY, _REPLAY_STEPS * copies)
        )
    elif "minibatch_size" in stock:
        size = math.ceil(samples / _MINIBATCHES_PER_EPOCH)
        values["minibatch_size"] = max(stock["minibatch_size"], size)
        values["final_gamma"] = None  # such simulators' rewards are shaped for a short horizon
        values["max_lr_factor"] = 5.0  # large minibatches bear higher rates
    return unless_declared_anew(algorithm, values)


def unless_declared_anew(algorithm: Algorithm, values: dict[str, object]) -> dict[str, object]:
    """Those of these defaults for which a subclass has declared none of its own."""
    own = algorithm.Settings.defaults()
    stock = algorithm.stock_class().Settings.defaults()
    return {name: value for name, value in values.items() if own[name] == stock[name]}
