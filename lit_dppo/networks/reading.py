"""Decides which observations are pictures, and how each network reads them."""

from typing import TypedDict

from gymnasium import spaces

from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces import pictures
from lit_dppo.envs.spaces.observations import Group, Observations
from lit_dppo.errors import SettingError, suggestion
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.readers import choose_keys


class Reading(TypedDict):
    """The fields of `Architecture` that say how observations are read."""

    actor_keys: list[str] | None
    critic_keys: list[str] | None
    pictures: list[str]
    filtered_pictures: list[str]
    convolutional: bool


def choose_reading(
    facts: EnvFacts,
    actor_keys: list[str] | None,
    critic_keys: list[str] | None,
    picture_keys: list[str] | None,
    encoder: str | None,
    earlier: Architecture | None,
) -> Reading:
    """From the settings of those names. What `earlier` weights have learnt from stays as it was."""
    layout = Observations(facts.observation_space, pictures=())
    names = find_pictures(facts, picture_keys, encoder)
    keys = choose_keys(facts, _cameras(layout, names), actor_keys, critic_keys, earlier)

    scaled: list[str] = []
    filtered: list[str] = []
    sources = _sources(layout, keys, earlier) if earlier else {}
    for group in layout.groups:
        is_picture = group.name in names
        is_scaled = pictures.holds_bytes(group.space)
        if source := sources.get(group.name):
            if picture_keys is not None and is_picture != source.is_picture:
                raise _changed_kind(group, source)
            is_picture = source.is_picture
            is_scaled = source.is_scaled and _is_bounded_above(group.space)
        if is_picture:
            (scaled if is_scaled else filtered).append(group.name)
    convolutional = bool(scaled or filtered) and not encoder
    if earlier and earlier.pictures:
        convolutional = earlier.convolutional
    return {
        "actor_keys": keys["actor"],
        "critic_keys": keys["critic"],
        "pictures": scaled,
        "filtered_pictures": filtered,
        "convolutional": convolutional,
    }


def find_pictures(facts: EnvFacts, picture_keys: list[str] | None, encoder: str | None) -> set[str]:
    """The names of the observation groups that new networks read as pictures."""
    layout = Observations(facts.observation_space, pictures=())
    if picture_keys is not None:
        return {_named(layout, key).name for key in picture_keys}
    is_stack = facts.stacks_frames or encoder == "conv1d"
    return {g.name for g in layout.groups if pictures.looks_like_picture(g.name, g.space, is_stack)}


def doubts(architecture: Architecture) -> list[str]:
    """A line for the user about each table of measurements that may be a picture."""
    return [
        f"The {group.label}, of shape {group.shape}, is read as a table of measurements. If it "
        f"comes from a camera, list {group.name} in model.picture_keys."
        for group in architecture.observations.groups
        if not group.is_picture and pictures.is_in_doubt(group.space)
    ]


def _named(layout: Observations, key: str) -> Group:
    groups = {group.name: group for group in layout.groups}
    if key not in groups:
        hint = suggestion(key, groups) or f" There are: {', '.join(groups)}."
        raise SettingError("model.picture_keys", f"names {key!r}, which is not observed.{hint}")
    if not pictures.can_be_picture(groups[key].space):
        problem = f"names {key!r}, which is {groups[key].outline}"
        raise SettingError("model.picture_keys", f"{problem}. A picture is a Box of 2 to 4 axes.")
    return groups[key]


def _cameras(layout: Observations, picture_names: set[str]) -> list[str]:
    """The keys of a Dict that hold nothing but pictures."""
    keys = layout.space.keys() if isinstance(layout.space, spaces.Dict) else ()
    return [key for key in keys if all(g.name in picture_names for g in layout.read_by([key]))]


def _sources(
    layout: Observations, keys: dict[str, list[str] | None], earlier: Architecture
) -> dict[str, Group]:
    """By name, each group's counterpart in the earlier run. A network's only one may be renamed."""
    sources = {group.name: group for group in earlier.observations.groups}
    for reader in ("critic", "actor"):
        ours = layout.read_by(keys[reader])
        theirs = earlier.read_by(reader)
        if len(ours) == len(theirs) == 1:
            sources[ours[0].name] = theirs[0]
    outlines = {group.name: group.outline for group in layout.groups}
    return {
        name: source for name, source in sources.items() if outlines.get(name) == source.outline
    }


def _is_bounded_above(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.is_bounded("above")


def _changed_kind(group: Group, source: Group) -> SettingError:
    verb, kind = ("leave out", "a picture") if source.is_picture else ("name", "measurements")
    problem = (
        f"cannot {verb} {group.name}, because the stored weights have learnt from it as {kind}"
    )
    return SettingError("model.picture_keys", problem)
