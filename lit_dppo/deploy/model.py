"""What a checkpoint holds, ready to use."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from lit_dppo.checkpoint.format import Checkpoint, PathLike, find_checkpoint, read_checkpoint
from lit_dppo.checkpoint.secrets import without_secrets
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import UsageError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor import actor as numpy_actor
from lit_dppo.networks.rebuilding import rebuild_actor, rebuild_network
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Snapshot

_SAMPLING_NOISE = 0.1  # for a deterministic actor that is asked to sample


class ValueNetwork(Protocol):
    """The part of an algorithm's networks that `Policy.value` needs."""

    def value(self, observations: torch.Tensor, state: torch.Tensor, /) -> torch.Tensor:
        """The expected discounted return of each observation."""


class LoadedModel:
    """A checkpoint's environment, networks and observation normalisation, on the CPU."""

    def __init__(self, checkpoint: Checkpoint, path: Path | None = None) -> None:
        self.path = path  # of the file that it was read from
        self.env = EnvSpec.of(**checkpoint["env"]).for_evaluation()
        self.backend: str | None = checkpoint["backend"]  # that it was trained with
        self.env_metadata = without_secrets(checkpoint)["env_metadata"]
        self.architecture = Architecture(**checkpoint["architecture"])
        self.actor = rebuild_actor(self.architecture).eval().requires_grad_(False)
        self.actor.load_state_dict(_weights_under("network.actor.", checkpoint))
        self.snapshot = snapshot_of(checkpoint)
        self._weights = _weights_under("network.", checkpoint)
        self._value_units = checkpoint["learner"]["value_units"]

    @classmethod
    def read(cls, run: PathLike) -> "LoadedModel":
        """Load a checkpoint file, or a run folder's solved, else best, else last checkpoint."""
        path = find_checkpoint(run)
        with _explaining_damage(str(path)):
            return cls(read_checkpoint(path), path)

    @functools.cached_property
    def acting(self) -> ActingPolicy:
        """The actor as rollouts run it, which is in NumPy where that is possible."""
        acting = ActingPolicy(self.architecture, numpy_actor.can_act(self.architecture))
        acting.load(self.snapshot)
        return acting

    @functools.cached_property
    def network(self) -> ValueNetwork:
        """The actor and critics. The algorithm builds them, so the first use imports Lightning."""
        with _explaining_damage("the checkpoint"):
            network = rebuild_network(self.architecture).eval().requires_grad_(False)
            network.load_state_dict(self._weights)
        return network

    def value(self, inputs: np.ndarray, state: np.ndarray) -> float:
        """Of one normalised observation, in reward units."""
        value = float(self.network.value(torch.tensor(inputs), torch.tensor(state)))
        return self._value_units["offset"] + self._value_units["scale"] * value


def snapshot_of(checkpoint: Checkpoint) -> Snapshot:
    """A checkpoint's actor weights and observation normalisation, in the form that workers take."""
    weights = _weights_under("network.actor.", checkpoint)
    is_deterministic = checkpoint["architecture"]["distribution"] == "deterministic"
    return Snapshot(
        checkpoint["progress"]["iteration"],
        {name: value.numpy() for name, value in weights.items()},
        Filter.from_plain(checkpoint["filter"]),
        noise_scales=np.array([_SAMPLING_NOISE]) if is_deterministic else None,
    )


def _weights_under(prefix: str, checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    weights = checkpoint["state_dict"].items()
    return {name.removeprefix(prefix): value for name, value in weights if name.startswith(prefix)}


@contextlib.contextmanager
def _explaining_damage(source: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        problem = "is damaged, or the code of its networks has changed"
        raise UsageError(f"{source} {problem}: {cause}") from error
