"""Action spaces as networks see them, and any space as plain data."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.errors import UsageError

_NO_BOUND = 1e30  # some environments write the largest float where they mean infinity
_NO_INTEGER_BOUND = 2**31 - 3


class Actions:
    """Maps a network's output to a valid action: `clip(offset + scale * output, low, high)`.

    A bounded dimension spans -1 to 1 for the network. A discrete one is the index of a choice.
    With `shift_half_bounded`, one that has a single bound is centred at least 1 inside it. Outside,
    every sample would be clipped to the same action.
    """

    def __init__(self, space: spaces.Space, shift_half_bounded: bool = True) -> None:
        self.space = space
        self.choices: list[int] = []
        if isinstance(space, spaces.Box):
            self.low, self.high = (np.ravel(end).astype(float) for end in (space.low, space.high))
            # An integer Box holds an infinite bound as the largest number of its type.
            limit = (
                _NO_INTEGER_BOUND if shift_half_bounded and space.dtype.kind != "f" else _NO_BOUND
            )
            bounded = (self.low > -limit) & (self.high < limit)
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.offset, self.scale = (high + low) / 2, (high - low) / 2
            if shift_half_bounded:
                self.offset = np.where(
                    bounded, self.offset, np.clip(0, self.low + 1, self.high - 1)
                )
            self.bounded = bool(bounded.all())
        else:
            counts, start = _choices(space)
            self.choices = np.ravel(counts).tolist()
            self.low = self.offset = np.ravel(start).astype(float)
            self.high = self.low + np.ravel(counts) - 1
            self.scale, self.bounded = np.ones_like(self.low), True
        self.size = len(self.low)
        self.shape = tuple(space.shape or ())
        self.is_integer = np.dtype(space.dtype).kind != "f"

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """A batch of network outputs as a batch of actions in the space's shape and dtype."""
        actions = np.minimum(np.maximum(self.offset + self.scale * outputs, self.low), self.high)
        if self.is_integer:
            actions = np.rint(actions)
        return actions.astype(self.space.dtype).reshape(len(outputs), *self.shape)


def _choices(space: spaces.Space) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete):
        return space.n, space.start
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec, space.start
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2), np.zeros(space.shape)
    raise UsageError(
        f"{type(space).__name__} actions are not supported. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, through a wrapper if need be."
    )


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
    raise UsageError(
        f"{type(space).__name__} observations are not supported, because they do not flatten "
        "to a vector of fixed size. Convert them with a wrapper."
    )


def space_from_plain(plain: dict[str, Any]) -> spaces.Space:
    parts = [space_from_plain(part) for part in plain.get("parts", [])]
    dtype: Any = np.dtype(plain.get("dtype"))
    match plain["type"]:
        case "Box":
            low, high = np.array(plain["low"], dtype), np.array(plain["high"], dtype)
            return spaces.Box(low, high, dtype=dtype)
        case "Discrete":
            other: Any = {} if dtype == np.int64 else {"dtype": dtype}  # Gymnasium 1.2.0 has none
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
