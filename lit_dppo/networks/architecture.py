"""The shape of a policy, as plain data. Workers read it too, so it needs no torch."""

import dataclasses
from functools import cached_property
from typing import Any

from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.nested import space_from_plain
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import SettingError

LEAKY_SLOPE = 0.25
BETA_LIMIT = 1 - 1e-6  # in float32 a sample could land on a bound, where the density is zero
MIN_VARIANCE = 0.05854983152431917  # 1 / (2 pi e), at which a Gaussian's entropy is zero
LOG_STD_MIDDLE, LOG_STD_REACH = -1.5, 3.5  # of a squashed Gaussian
_UNITS = ("pictures", "shift_half_bounded")


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A new field needs a default that describes the policies stored without it."""

    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    hidden_sizes: list[int]
    activation: str
    # Besides a user's choices: `categorical` for discrete actions, `deterministic` for DDPG, and
    # `squashed_gaussian` for SAC.
    distribution: str
    encoder: str | None = None
    encoder_kwargs: dict[str, Any] | None = None
    actor_keys: list[str] | None = None
    critic_keys: list[str] | None = None
    recurrent: bool = False
    recurrent_size: int = 0
    layer_norm: bool = False
    orthogonal_init: bool = False
    output_gain: float = 1.0
    log_std_init: float = 0.0
    pictures: list[str] = dataclasses.field(default_factory=list)  # scaled, and not filtered
    convolutional: bool = False  # the stock encoder reads those pictures
    shift_half_bounded: bool = False  # see `Actions`
    masked: bool = False  # each observation comes with an action mask
    # How to make all the networks again: a model's `class_path`, its `arguments`, and the
    # `hooks` to call after its `build`.
    builder: dict[str, Any] = dataclasses.field(default_factory=dict)
    custom_actor: bool = False  # the fields above do not describe it, so it needs the builder

    @cached_property
    def observations(self) -> Observations:
        mask_size = sum(self.actions.choices) if self.masked else 0
        return Observations(space_from_plain(self.observation_space), self.pictures, mask_size)

    @cached_property
    def actions(self) -> Actions:
        return Actions(space_from_plain(self.action_space), self.shift_half_bounded)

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

    @property
    def has_mixed_actions(self) -> bool:
        """`distribution` is then that of the continuous ones."""
        return bool(self.actions.choices and self.actions.continuous_columns)

    def with_units_of(self, stored: "Architecture") -> "Architecture":
        """Weights fit the way in which their own run read pictures and scaled actions."""
        kept = {name: getattr(stored, name) for name in (*_UNITS, "convolutional")}
        return dataclasses.replace(self, **kept)

    def has_layers_of(self, other: "Architecture") -> bool:
        unrelated = dict.fromkeys((*_UNITS, "builder", "custom_actor"))
        return dataclasses.asdict(self) | unrelated == dataclasses.asdict(other) | unrelated

    def check(self) -> None:
        if self.masked and not self.actions.choices:
            problem = f"needs discrete actions, and these are {self.actions.space}"
            raise SettingError("data.action_mask", problem)
        if self.distribution == "beta" and not self.actions.bounded:
            raise SettingError(
                "model.distribution",
                f"is beta, which needs finite bounds on every action; these are "
                f"{self.actions.space}. Use gaussian.",
            )
        if self.encoder_kwargs and self.encoder in (None, "conv1d"):
            raise SettingError("model.encoder_kwargs", "needs a class of your own as model.encoder")
