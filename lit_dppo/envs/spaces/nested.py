"""The parts of nested spaces, and any space as plain data."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.errors import UsageError

Path = tuple[str | int, ...]  # the keys and indices that lead to a part


def parts_of(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """The parts that are neither a Dict nor a Tuple, in the space's order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for step, part in children_of(space):
            yield from parts_of(part, (*path, step))
    else:
        yield path, space


def children_of(space: spaces.Space) -> Iterable[tuple[str | int, spaces.Space]]:
    """The direct parts of a Dict or a Tuple, each with its key or index."""
    if isinstance(space, spaces.Dict):
        return space.items()
    return enumerate(space) if isinstance(space, spaces.Tuple) else ()


def name_of(path: Path, of_whole: str) -> str:
    """Such as `arm/camera`. The empty path is called `of_whole`."""
    return "/".join(map(str, path)) or of_whole


def label_of(path: Path) -> str:
    """Such as `observation['arm']`, for messages."""
    return "observation" + "".join(f"[{step!r}]" for step in path)


def row_of(batch: Any, index: int) -> Any:
    """One copy's part of observations or actions."""
    if isinstance(batch, dict):
        return {key: row_of(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, index) for part in batch)
    return batch[index] if isinstance(batch, list) or np.ndim(batch) else batch


def pick(whole: Any, path: Path) -> Any:
    """The part of an observation or an action that `path` leads to."""
    for step in path:
        whole = whole[step]
    return whole


def shaped_like(space: spaces.Space, parts: Iterator[object]) -> object:
    """Dicts and tuples around a value for each of `parts_of`."""
    if isinstance(space, spaces.Dict):
        return {key: shaped_like(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(shaped_like(part, parts) for part in space)
    return next(parts)


def in_order_of(space: spaces.Space, model: spaces.Space) -> spaces.Space:
    """`space`, with the keys of each Dict in the order that `model` has them. Others come last."""
    if isinstance(space, spaces.Dict) and isinstance(model, spaces.Dict):
        shared = [
            (key, in_order_of(space[key], part))
            for key, part in model.items()
            if key in space.spaces
        ]
        return spaces.Dict(shared + [item for item in space.items() if item[0] not in model.spaces])
    if isinstance(space, spaces.Tuple) and isinstance(model, spaces.Tuple):
        return spaces.Tuple(map(in_order_of, space, model)) if len(space) == len(model) else space
    return space


def have_same_bounds(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether two parts hold the same values. Another type of float does not matter."""
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        is_same_shape = first.shape == second.shape
        return is_same_shape and np.allclose([first.low, first.high], [second.low, second.high])
    return first == second


def space_to_plain(space: spaces.Space) -> dict[str, Any]:
    """A space as lists and numbers, which a checkpoint can hold without pickling objects."""
    match space:
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            choices = {"n": int(space.n), "start": int(space.start)}
            return {"type": "Discrete", "dtype": str(space.dtype), **choices}
        case spaces.MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **counts}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            lengths = {"min_length": space.min_length, "max_length": space.max_length}
            return {"type": "Text", "characters": list(space.character_list), **lengths}
        case spaces.Dict():
            parts = [space_to_plain(part) for part in space.values()]
            return {"type": "Dict", "keys": list(space.keys()), "parts": parts}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "parts": [space_to_plain(part) for part in space.spaces]}
    raise UsageError(f"{type(space).__name__} spaces are not supported")


def space_from_plain(plain: dict[str, Any]) -> spaces.Space:
    """Undo `space_to_plain`."""
    parts = [space_from_plain(part) for part in plain.get("parts", [])]
    dtype = np.dtype(plain.get("dtype")).type
    match plain["type"]:
        case "Box":
            low = np.array(plain["low"], dtype)
            high = np.array(plain["high"], dtype)
            return spaces.Box(low, high, dtype=dtype)
        case "Discrete":
            other: dict = {} if dtype is np.int64 else {"dtype": dtype}  # Gymnasium 1.2.0 has none
            return spaces.Discrete(plain["n"], start=plain["start"], **other)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(plain["nvec"], dtype, start=plain["start"])
        case "MultiBinary":
            return spaces.MultiBinary(plain["n"])
        case "Text":
            characters = "".join(plain["characters"])
            return spaces.Text(
                plain["max_length"], min_length=plain["min_length"], charset=characters
            )
        case "Dict":
            return spaces.Dict(list(zip(plain["keys"], parts, strict=True)))
        case "Tuple":
            return spaces.Tuple(parts)
        case "OneOf":
            return spaces.OneOf(parts)
    raise ValueError(f"unknown space {plain['type']!r}")
