"""The shape of a policy, as plain data. Workers read it too, so it needs no torch."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.nested import space_from_plain
from lit_dppo.envs.spaces.observations import Group, Observations
from lit_dppo.errors import SettingError

LEAKY_SLOPE = 0.25
BETA_LIMIT = 1 - 1e-6  # in float32 a sample could land on a bound, where the density is zero
MIN_VARIANCE = 0.05854983152431917  # 1 / (2 pi e), at which a Gaussian's entropy is zero
# A squashed Gaussian's log standard deviation lies within this reach of the middle.
LOG_STD_MIDDLE = -1.5
LOG_STD_REACH = 3.5


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A policy's spaces and layers. A new field's default must describe older policies."""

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
    balance_inputs: bool = False  # in a Q critic, between the observations and the actions
    orthogonal_init: bool = False
    output_gain: float = 1.0
    log_std_init: float = 0.0
    pictures: list[str] = dataclasses.field(default_factory=list)  # scaled, and not normalised
    filtered_pictures: list[str] = dataclasses.field(default_factory=list)  # normalised by channel
    convolutional: bool = False  # the stock encoder reads those pictures
    shift_half_bounded: bool = False  # see `Actions`
    scales_actions: bool = True  # likewise
    masked: bool = False  # each observation comes with an action mask
    # How to make all the networks again: a model's `class_path`, its `arguments`, and the
    # `hooks` to call after its `build`.
    builder: dict[str, Any] = dataclasses.field(default_factory=dict)
    custom_actor: bool = False  # the fields above do not describe it, so it needs the builder

    @cached_property
    def observations(self) -> Observations:
        """Where each part of an observation lies in the networks' flat input."""
        mask_size = sum(self.actions.choices) if self.masked else 0
        space = space_from_plain(self.observation_space)
        return Observations(space, self.pictures, mask_size, self.filtered_pictures)

    @cached_property
    def actions(self) -> Actions:
        """How the actor's flat actions become the environment's."""
        space = space_from_plain(self.action_space)
        return Actions(space, self.shift_half_bounded, self.scales_actions)

    @cached_property
    def actor_columns(self) -> list[int] | None:
        """The columns of the flat input that the actor reads, or None for all."""
        return self.observations.columns(self.actor_keys, "model.actor_keys")

    @cached_property
    def critic_columns(self) -> list[int] | None:
        """The columns of the flat input that the critic reads, or None for all."""
        return self.observations.columns(self.critic_keys, "model.critic_keys")

    @property
    def state_size(self) -> int:
        """The LSTM's hidden and cell state, side by side."""
        return 2 * self.recurrent_size if self.recurrent else 0

    @property
    def has_mixed_actions(self) -> bool:
        """Whether some are discrete and some continuous. `distribution` is for the latter."""
        return bool(self.actions.choices and self.actions.continuous_columns)

    def read_by(self, reader: str) -> list[Group]:
        """The groups that the `actor` or the `critic` reads."""
        return self.observations.read_by(self.actor_keys if reader == "actor" else self.critic_keys)

    def convolves(self, groups: Sequence[Group]) -> bool:
        """Whether a network that reads these groups gets the stock encoder of pictures."""
        return self.convolutional and any(group.is_picture for group in groups)

    def has_actions_of(self, other: "Architecture") -> bool:
        """Whether the same outputs mean the same actions. Limits that only clip may differ."""
        if self.scales_actions:
            return self.action_space == other.action_space and (
                other.scales_actions or not self.actions.has_bounds.any()
            )
        theirs = other.actions
        is_plain = not (
            theirs.choices or theirs.is_nested or theirs.offset.any() or theirs.has_bounds.any()
        )
        return is_plain and theirs.shape == self.actions.shape

    def has_layers_of(self, other: "Architecture") -> bool:
        """Whether both describe the same layers, however they scale inputs and actions."""
        units = ("pictures", "filtered_pictures", "shift_half_bounded", "scales_actions")
        unrelated = dict.fromkeys((*units, "builder", "custom_actor"))
        return dataclasses.asdict(self) | unrelated == dataclasses.asdict(other) | unrelated

    def check(self) -> None:
        """Refuse settings that do not suit the action space, or each other."""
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
