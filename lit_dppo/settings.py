"""What each setting may be. Config files, flags and constructors are all held to these rules."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from lit_dppo.errors import SettingError, suggestion


@dataclasses.dataclass(frozen=True)
class Rule:
    description: str
    accepts: Callable[[Any], bool]
    tidy: Callable[[Any], Any] = lambda value: value
    choices: tuple[str, ...] = ()

    def or_null(self) -> "Rule":
        return Rule(
            f"{self.description}, or null",
            lambda value: value is None or self.accepts(value),
            lambda value: None if value is None else self.tidy(value),
        )


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and abs(value) < math.inf


def _number(description: str, accepts: Callable[[float], bool]) -> Rule:
    return Rule(description, lambda value: _is_number(value) and accepts(value), float)


def _whole(low: int, high: int = 10**15) -> Rule:
    limits = f"of at least {low}" if high == 10**15 else f"from {low} to {high:,}"
    return Rule(
        f"a whole number {limits}",
        lambda value: _is_number(value) and value == int(value) and low <= value <= high,
        int,
    )


def _one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices, choices=choices)


def _list_of(item: Rule, shortest: int = 0) -> Rule:
    return Rule(
        f"a list, each item {item.description}",
        lambda value: (
            isinstance(value, list | tuple)
            and len(value) >= shortest
            and all(map(item.accepts, value))
        ),
        lambda value: [item.tidy(entry) for entry in value],
    )


_NUMBER = _number("a finite number", lambda _: True)
_POSITIVE = _number("a number above 0", lambda value: value > 0)
_NOT_NEGATIVE = _number("a number of at least 0", lambda value: value >= 0)
_FRACTION = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)
_FLAG = Rule("true or false", lambda value: isinstance(value, bool))
_TEXT = Rule("text", lambda value: isinstance(value, str) and bool(value))
_NAME = Rule("a name", lambda value: _TEXT.accepts(value) or callable(value))
_MAPPING = Rule("a mapping", lambda value: isinstance(value, Mapping))
_SEED = _whole(0, 2**32 - 1)

RULES: dict[str, dict[str, Rule]] = {
    "": {"seed_everything": _SEED, "steps": _whole(1).or_null(), "eval_every": _whole(0).or_null()},
    "model": {
        "hidden_sizes": _list_of(_whole(1, 16_384)),
        "activation": _one_of("tanh", "relu", "leaky_relu", "silu"),
        "encoder": _NAME.or_null(),
        "encoder_kwargs": _MAPPING.or_null(),
        "actor_keys": _list_of(_TEXT, shortest=1).or_null(),
        "critic_keys": _list_of(_TEXT, shortest=1).or_null(),
        "gamma": _FRACTION,
        "lr": _NOT_NEGATIVE,
        "critic_lr": _NOT_NEGATIVE.or_null(),
        "lr_schedule": _one_of("linear", "constant"),
        "optimizer": _one_of("adam", "amsgrad", "rmsprop", "soap"),
        "max_grad_norm": _POSITIVE.or_null(),
        "compile": _FLAG,
        "distribution": _one_of("gaussian", "bounded_gaussian", "beta"),
        "log_std_init": _number("a number from -10 to 3", lambda value: -10 <= value <= 3),
        "orthogonal_init": _FLAG,
        "output_gain": _POSITIVE,
        "recurrent": _FLAG,
        "recurrent_size": _whole(1, 16_384),
        "sequence_length": _whole(1),
        "shared_trunk": _FLAG,
        "gae_lambda": _FRACTION,
        "value_lambda": _FRACTION.or_null(),
        "normalize_advantages": _FLAG,
        "normalize_values": _FLAG,
        "value_weight": _NOT_NEGATIVE,
        "entropy_weight": _NOT_NEGATIVE,
        "bounds_weight": _NOT_NEGATIVE,
        "epochs": _whole(1, 10_000),
        "value_epochs": _whole(1, 10_000).or_null(),
        "minibatch_size": _whole(1).or_null(),
        "clip_range": _POSITIVE,
        "value_clip": _POSITIVE.or_null(),
        "target_kl": _POSITIVE.or_null(),
        "adaptive_kl": _POSITIVE.or_null(),
        "replay_size": _whole(1),
        "save_replay": _FLAG,
        "warmup_steps": _whole(0),
        "updates_per_step": _POSITIVE,
        "n_step": _whole(1, 1000),
        "priority_alpha": _FRACTION,
        "priority_beta": _FRACTION,
        "tau": _number("a number above 0, up to 1", lambda value: 0 < value <= 1),
        "noise_min": _POSITIVE,
        "noise_max": _POSITIVE,
        "twin_critics": _FLAG,
        "actor_delay": _whole(1),
        "target_noise": _NOT_NEGATIVE,
        "target_noise_clip": _NOT_NEGATIVE,
    },
    "data": {
        "env": _NAME,
        "env_kwargs": _MAPPING.or_null(),
        "wrappers": Rule("a list", lambda value: isinstance(value, list | tuple)).or_null(),
        "backend": _one_of("auto", "gymnasium", "mujoco", "envpool"),
        "num_envs": _whole(1).or_null(),
        "rollout_steps": _whole(1).or_null(),
        "whole_episodes": _whole(1).or_null(),
        "episode_steps": _whole(1).or_null(),
        "first_episode_steps": _whole(1).or_null(),
        "workers": _whole(0).or_null(),
        "ray": _TEXT.or_null(),
        "overlap": _FLAG,
        "step_timeout": _POSITIVE,
        "filter_clip": _POSITIVE,
        "filter_min_variance": _POSITIVE,
        "reward_scale": _POSITIVE,
        "reward_min": _NUMBER.or_null(),
        "final_reward_min": _NUMBER.or_null(),
        "reward_max": _NUMBER.or_null(),
        "timeout_reward": _NUMBER.or_null(),
        "bootstrap_finish": _FLAG,
        "steps": _whole(1).or_null(),
        "seed": _SEED.or_null(),
    },
    "Evaluation": {"every": _whole(1).or_null(), "episodes": _whole(1, 100_000), "video": _FLAG},
    "EvaluationGate": {
        "target": _NUMBER.or_null(),
        "screening_bar": _NUMBER.or_null(),
        "strict_episodes": _whole(0),
        "screening_episodes": _whole(1, 100_000),
        "confirmation_episodes": _whole(1, 100_000),
        "rest_ratio": _NOT_NEGATIVE,
        "stop_when_solved": _FLAG,
    },
    "FilterFreeze": {
        "threshold": _NUMBER,
        "episode_limit": _whole(1).or_null(),
        "fading_limits": _POSITIVE,
        "freezing_limits": _NOT_NEGATIVE,
        "young_steps": _whole(0),
        "warmup_steps": _whole(0),
        "young_seconds": _NOT_NEGATIVE,
        "warmup_seconds": _NOT_NEGATIVE,
    },
    "WeightHistograms": {"every": _whole(1)},
}


def checked(section: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values in their proper types (`1e6` as an integer). Keys without a rule pass.

    A constructor may hand over its `locals()`.
    """
    result = {key: value for key, value in values.items() if key not in ("self", "__class__")}
    for key, rule in RULES.get(section, {}).items():
        if key not in values:
            continue
        if not rule.accepts(value := values[key]):
            problem = f"must be {rule.description}; got {value!r:.80}."
            name = f"{section}.{key}" if section else key
            raise SettingError(name, problem + suggestion(str(value)[:80], rule.choices))
        result[key] = rule.tidy(value)
    return result


def as_list(value: Any) -> list[Any]:
    """For settings that take nothing, one item or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
