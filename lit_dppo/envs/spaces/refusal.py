"""Refuses observations that networks cannot read, and says how to leave them out."""

import json
import shlex

from gymnasium import spaces

from lit_dppo.envs.spaces.nested import children_of, label_of, parts_of
from lit_dppo.errors import UsageError

_FLAT = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)
_MOST_CHOICES = 2**27  # one observation would take a gigabyte


def require_readable(
    space: spaces.Space, is_batched: bool = False, has_wrappers: bool = False
) -> None:
    """Names every part that has no fixed size, or that is too large to be one-hot."""
    problems = {path: problem for path, part in parts_of(space) if (problem := _problem(part))}
    if not problems:
        return
    text = " ".join(f"{label_of(path)} cannot be read: {why}." for path, why in problems.items())
    refused = list(dict.fromkeys(path[0] for path in problems if path))
    kept = [key for key, _ in children_of(space) if key not in refused]
    if not kept:
        raise UsageError(f"{text} Convert it with a wrapper.")
    if is_batched:
        way = f"return gymnasium.wrappers.vector.FilterObservation(env, {kept}) from a function"
    else:
        wrapper = {"class_path": "FilterObservation", "init_args": {"filter_keys": kept}}
        flag = "--data.wrappers+" if has_wrappers else "--data.wrappers"
        way = f"add {flag} {shlex.quote(json.dumps([wrapper]))}"
    names = " and ".join(label_of((key,)) for key in refused)
    raise UsageError(f"{text} To leave out {names}, {way}")


def _problem(part: spaces.Space) -> str | None:
    if isinstance(part, spaces.OneOf):
        options = [inner for option in part.spaces for _, inner in parts_of(option)]
        return next(filter(None, map(_problem, options)), None)
    if not isinstance(part, _FLAT):
        kind = type(part).__name__
        return f"{kind} observations are not supported, because they have no fixed size"
    is_one_hot = isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
    if is_one_hot and spaces.flatdim(part) > _MOST_CHOICES:
        return f"its {spaces.flatdim(part):,} choices are too many to be one-hot in memory"
    return None
