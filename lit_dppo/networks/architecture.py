"""The shape of a policy, as plain data. Workers read it too, so it needs no torch."""

import dataclasses
from functools import cached_property
from typing import Any

from lit_dppo.envs.spaces import Actions, Observations, space_from_plain
from lit_dppo.errors import SettingError

LEAKY_SLOPE = 0.25
MIN_VARIANCE = 0.05854983152431917  # 1 / (2 pi e), at which a Gaussian's entropy is zero


@dataclasses.dataclass(frozen=True)
class Architecture:
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    hidden_sizes: list[int]
    activation: str
    # Besides a user's choices: `categorical` for discrete actions, `deterministic` for DDPG.
    distribution: str
    encoder: str | None = None
    encoder_kwargs: dict[str, Any] | None = None
    actor_keys: list[str] | None = None
    critic_keys: list[str] | None = None
    recurrent: bool = False
    recurrent_size: int = 0
    shared_trunk: bool = False
    q_critics: int = 0  # none means a state-value critic
    orthogonal_init: bool = False
    output_gain: float = 1.0
    log_std_init: float = 0.0

    @cached_property
    def observations(self) -> Observations:
        return Observations(space_from_plain(self.observation_space))

    @cached_property
    def actions(self) -> Actions:
        return Actions(space_from_plain(self.action_space))

    @cached_property
    def actor_columns(self) -> list[int] | None:
        return self.observations.columns(self.actor_keys, "model.actor_keys")

    @cached_property
    def critic_columns(self) -> list[int] | None:
        return self.observations.columns(self.critic_keys, "model.critic_keys")

    @property
    def state_size(self) -> int:
        """The LSTM's hidden and cell state, side by side."""
        return 2 * self.recurrent_size if self.recurrent else 0

    def check(self) -> None:
        if self.distribution == "beta" and not self.actions.bounded:
            raise SettingError(
                "model.distribution",
                f"is beta, which needs finite bounds on every action; these are "
                f"{self.actions.space}. Use gaussian.",
            )
        if self.encoder_kwargs and self.encoder in (None, "conv1d"):
            raise SettingError("model.encoder_kwargs", "needs a class of your own as model.encoder")
        asymmetric = self.actor_columns != self.critic_columns
        if self.shared_trunk and asymmetric:
            problem = "cannot be true when actor_keys and critic_keys differ"
            raise SettingError("model.shared_trunk", problem)
