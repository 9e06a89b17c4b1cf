"""Tells a picture from a table of measurements, by its space. docs/pictures.md has the rule."""

from typing import TypeGuard

import numpy as np
from gymnasium import spaces

_CAMERA_WORDS = ("camera", "depth", "image", "pixel", "rgb")
# The shortest side of a picture, with and without a sign of one in its bounds or its name.
_SHORTEST_WITH_TWO_AXES = {True: 16, False: 48}
_SHORTEST_WITH_CHANNELS = {True: 7, False: 16}
_SHORTEST_PANORAMA = 32  # from here on, a picture may be four times as wide as high, and not twice


def can_be_picture(space: spaces.Space) -> TypeGuard[spaces.Box]:
    """Whether convolutions can read it. A third axis holds channels, and a fourth frames."""
    return isinstance(space, spaces.Box) and len(space.shape) in (2, 3, 4)


def holds_bytes(space: spaces.Space) -> bool:
    """Whether its type gives a picture its scale."""
    return space.dtype in (np.uint8, np.bool_)


def side_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """The axes of a picture's height and width, counted from the end.

    Two equal neighbours are the sides. Otherwise the channels are the shorter end.
    """
    if len(shape) == 2:
        return -2, -1
    first, middle, last = shape[-3:]
    has_channels_last = first == middle or (middle != last and last <= first)
    return (-3, -2) if has_channels_last else (-2, -1)


def is_bytes_with_channels(space: spaces.Space) -> bool:
    """Whether it is a picture at any size."""
    return can_be_picture(space) and holds_bytes(space) and len(space.shape) > 2


def looks_like_picture(name: str, space: spaces.Space, is_stack: bool = False) -> bool:
    """`is_stack` says that the first axis is known to count frames."""
    if is_bytes_with_channels(space):
        return True
    if not can_be_picture(space) or (is_stack and -len(space.shape) in side_axes(space.shape)):
        return False
    is_named_so = any(word in name.lower() for word in _CAMERA_WORDS)
    return _has_picture_layout(space, is_named_so or _has_picture_bounds(space))


def is_in_doubt(space: spaces.Space) -> bool:
    """Whether other bounds, or another name, would make it a picture."""
    return can_be_picture(space) and _has_picture_layout(space, has_sign=True)


def _has_picture_layout(space: spaces.Box, has_sign: bool) -> bool:
    axes = side_axes(space.shape)
    shorter, longer = sorted(space.shape[axis] for axis in axes)
    shortest = _SHORTEST_WITH_TWO_AXES if len(space.shape) == 2 else _SHORTEST_WITH_CHANNELS
    widest = 4 if has_sign and shorter >= _SHORTEST_PANORAMA else 2
    if shorter < shortest[has_sign] or longer > widest * shorter:
        return False
    # A table's columns have bounds of their own, and a channel's pixels all have the same.
    bounds = space.low, space.high
    return all(np.array_equal(bound.min(axes), bound.max(axes)) for bound in bounds)


def _has_picture_bounds(space: spaces.Box) -> bool:
    """Light and distance are never negative, unless they have been brought between -1 and 1."""
    return bool(space.low.min() >= 0 or (space.low.min() >= -1 and space.high.max() <= 1))
