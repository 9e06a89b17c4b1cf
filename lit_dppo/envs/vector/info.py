"""Reads a batch's `info`, where an entry `_key` is a mask: it says which copies have `key`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")


class Entry(NamedTuple):
    """An entry of `info`, and in a batch the copies that have it, unless they all do."""

    key: object
    value: Any
    present: np.ndarray | None


class _OwnKey(NamedTuple):
    """A copy's key `_x` beside its key `x`. It reads as `_x`, but is not that mask's key."""

    text: str

    def __str__(self) -> str:
        return self.text


def apart_from_masks(info: Any) -> Any:
    """One copy's `info`, with no key that Gymnasium's batching would overwrite with a mask."""
    if not isinstance(info, dict) or not info:
        return info
    masks = {f"_{key}" for key in info}
    return {
        _OwnKey(key) if key in masks else key: apart_from_masks(value)
        for key, value in info.items()
    }


def batch_entries(infos: Mapping[Any, Any]) -> Iterator[Entry]:
    """Its entries, without the masks. Keys may be of any type."""
    masks = {f"_{key}" for key in infos if _is_mask(infos.get(f"_{key}"))}
    for key, value in infos.items():
        if key not in masks:
            present = infos[f"_{key}"] if f"_{key}" in masks else None
            yield Entry(key.text if isinstance(key, _OwnKey) else key, value, present)


def _is_mask(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == bool and value.ndim == 1


def info_of(infos: Any, index: int, count: int) -> Any:
    """One of `count` copies' own `info`. What has no row for each copy holds for all of them."""
    if isinstance(infos, Mapping):
        return {
            key: info_of(value, index, count)
            for key, value, present in batch_entries(infos)
            if present is None or present[index]
        }
    if isinstance(infos, tuple) and len(infos) != count:
        return tuple(info_of(part, index, count) for part in infos)
    has_rows = isinstance(infos, list | tuple) or getattr(infos, "ndim", 0) > 0
    return infos[index] if has_rows and len(infos) == count else infos


def as_batch(infos: Mapping[Any, Any] | Sequence[Mapping[Any, Any]]) -> Mapping[Any, Any]:
    """Also from a list with a dict for each copy, as `DictInfoToList` gives."""
    if isinstance(infos, Mapping):
        return infos
    batch: dict[object, np.ndarray] = {}
    for index, info in enumerate(infos):
        for key, value in apart_from_masks(info).items():
            batch.setdefault(key, np.full(len(infos), None))[index] = value
            batch.setdefault(f"_{key}", np.zeros(len(infos), bool))[index] = True
    return batch
