"""Decides which keys of a Dict observation the actor reads, and which the critic."""

import re
from collections.abc import Sequence

from gymnasium import spaces

from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.nested import parts_of
from lit_dppo.envs.spaces.observations import Group
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture

Keys = list[str] | None  # None stands for all

_PRIVILEGED = re.compile(r"critic(?!al|is)|privileg|teacher|(?<![a-z])priv(?![a-z])", re.IGNORECASE)


def choose_keys(
    facts: EnvFacts,
    cameras: Sequence[str],
    actor_keys: Keys,
    critic_keys: Keys,
    earlier: Architecture | None,
) -> dict[str, Keys]:
    """By reader: the user's keys, else those of `earlier` weights, the simulator's, or by name."""
    space = facts.observation_space
    if not isinstance(space, spaces.Dict):
        return {"actor": actor_keys, "critic": critic_keys}
    if earlier and _keys_of(earlier.observations.groups) == set(space):
        return {
            "actor": actor_keys or earlier.actor_keys,
            "critic": critic_keys or earlier.critic_keys,
        }
    actor = actor_keys or facts.actor_keys
    if not actor and earlier and earlier.actor_keys and set(earlier.actor_keys) <= set(space):
        actor = earlier.actor_keys
    critic = critic_keys or facts.critic_keys
    if not critic and facts.has_groups and "critic" in space.spaces:
        critic = [
            "critic",
            *(key for key in _read_before(cameras, "critic", earlier) if key != "critic"),
        ]
    return {"actor": actor or _actor_keys_by_name(facts, space, cameras, earlier), "critic": critic}


def describe_readers(architecture: Architecture) -> str:
    """A line for the start of a run."""
    actor = architecture.read_by("actor")
    critic = architecture.read_by("critic")
    line = f"The actor reads {_listed(actor)}, and the critic reads {_listed(critic)}."
    if _keys_of(actor) == _keys_of(critic):
        line = f"The actor and the critic read {_listed(actor)}."
    read = {group.name for group in actor + critic}
    if unread := [group for group in architecture.observations.groups if group.name not in read]:
        line += f" Neither reads {_listed(unread)}: see model.actor_keys and model.critic_keys."
    return line


def _actor_keys_by_name(
    facts: EnvFacts, space: spaces.Dict, cameras: Sequence[str], earlier: Architecture | None
) -> Keys:
    """A simulator keeps its pictures apart from the group that is named for the actor."""
    allowed = [key for key in space if not _PRIVILEGED.search(str(key))]
    named = [key for key in ("policy", "actor") if facts.has_groups and key in allowed][:1]
    others = [key for key in allowed if key not in named and key not in cameras]
    # A task's `observe` is told that only `policy` reaches the actor, and an ordinary
    # environment's keys are parts of one observation. Simulators have no such rule.
    is_batched = facts.kind in ("vector", "tensor")
    if not allowed or (is_batched and named and others) or (facts.kind == "tensor" and others[1:]):
        raise _unsettled(list(space), "their names do not say which of them the actor may read")
    keys = allowed
    if named:
        seen = _read_before(cameras, "actor", earlier)
        keys = named + [key for key in seen if key in allowed and key not in named]
    for path, _ in parts_of(space):
        if path[0] in keys and _PRIVILEGED.search(inner := "/".join(map(str, path))):
            raise _unsettled(list(space), f"the actor would read {inner}, which looks privileged")
    return None if keys == list(space) and not named else keys


def _unsettled(keys: list[str], problem: str) -> SettingError:
    groups = ", ".join(map(str, keys))
    advice = "List those that it will also have when it is deployed."
    return SettingError(
        "model.actor_keys", f"must be set. The groups are {groups}, and {problem}. {advice}"
    )


def _read_before(keys: Sequence[str], reader: str, earlier: Architecture | None) -> list[str]:
    return [key for key in keys if not earlier or key in _keys_of(earlier.read_by(reader))]


def _keys_of(groups: Sequence[Group]) -> set[object]:
    return {group.path[0] for group in groups if group.path}


def _listed(groups: Sequence[Group]) -> str:
    names = [
        f"{group.name if group.path else 'the observation'} "
        f"({' x '.join(map(str, group.shape or (1,)))})"
        for group in groups
    ]
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
