"""A trained policy, ready to act."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from lit_dppo.deploy.checkpoint import Checkpoint, PathLike, find_checkpoint, read_checkpoint
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor_critic import build_network
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.actor import NumpyActor
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Snapshot


def _weights_under(prefix: str, checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    weights = checkpoint["state_dict"].items()
    return {name.removeprefix(prefix): value for name, value in weights if name.startswith(prefix)}


def snapshot_of(checkpoint: Checkpoint) -> Snapshot:
    weights = _weights_under("network.actor.", checkpoint)
    return Snapshot(
        checkpoint["progress"]["iteration"],
        {name: value.numpy() for name, value in weights.items()},
        Filter.from_plain(checkpoint["filter"]),
        noise_scales=np.array([0.1]),  # for a DDPG policy that is asked to sample
    )


class Parts:
    """A checkpoint, rebuilt."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.env = EnvSpec.of(*(checkpoint["env"][key] for key in ("name", "kwargs", "wrappers")))
        self.architecture = Architecture(**checkpoint["architecture"])
        self.network = build_network(self.architecture).eval().requires_grad_(False)
        self.network.load_state_dict(_weights_under("network.", checkpoint))
        self.snapshot = snapshot_of(checkpoint)

    @classmethod
    def read(cls, run: PathLike) -> "Parts":
        path = find_checkpoint(run)
        try:
            return cls(read_checkpoint(path))
        except (KeyError, TypeError, AttributeError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UsageError(f"{path} is damaged, or its encoder has changed: {cause}") from error


class Policy:
    """Takes one raw observation at a time. Get one from `lit_dppo.load`.

    Attributes:
        observation_space: The space that it was trained on, after any wrappers.
        action_space: The space that its actions lie in.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._architecture = parts, parts.architecture
        self._actor = NumpyActor(parts.architecture, parts.snapshot)
        self._random = np.random.default_rng()
        self.observation_space = parts.architecture.observations.space
        self.action_space = parts.architecture.actions.space
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent state. Call it whenever an episode begins."""
        self._state = np.zeros((1, self._architecture.state_size), np.float32)

    def act(self, observation: Any, deterministic: bool = True) -> Any:
        """A valid action: the distribution's mean, or a sample. It advances the recurrent state.

        Entries of a Dict observation that only the critic reads may be left out.
        """
        flat = self._flatten(observation, self._architecture.actor_keys)
        outputs, self._state = self._actor(flat, self._state)
        if deterministic:
            action = self._actor.sampler.mean(outputs)
        else:
            action = self._actor.sampler.sample(outputs, [self._random], np.array([0]))
        return self._architecture.actions.decode(action)[0]

    def value(self, observation: Any) -> float:
        """The expected discounted return, in reward units after any shaping.

        It leaves the recurrent state alone, so call it before `act` on the same observation.
        """
        filtered = self._parts.snapshot.filter(self._flatten(observation, None))
        state = torch.from_numpy(self._state)
        return float(self._parts.network.value(torch.from_numpy(filtered), state))

    def _flatten(self, observation: Any, keys: list[str] | None) -> np.ndarray:
        space = self.observation_space
        if keys and isinstance(space, spaces.Dict) and isinstance(observation, Mapping):
            unread = {key: part.sample() for key, part in space.items() if key not in keys}
            observation = {**observation, **unread}
        try:
            flat = self._architecture.observations.flatten(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise ValueError(f"expected one observation from {space}: {error!r}") from error
        if not np.isfinite(flat).all():
            field = self._architecture.observations.field(int(np.argmin(np.isfinite(flat))))
            raise ValueError(f"{field} is not finite")
        return flat[None]


def load(run: PathLike) -> Policy:
    """The policy in a checkpoint, or in a run folder (solved, else best, else last).

    The environment is not needed, and is not built.
    """
    return Policy(Parts.read(run))
