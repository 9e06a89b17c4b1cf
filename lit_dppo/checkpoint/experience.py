"""What a resume needs beyond the checkpoint, as a file: a pickle, then the replay's arrays.

Those are written and read piece by piece, so that the replay is never held twice.
"""

import dataclasses
import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from lit_dppo.checkpoint.files import replacing

Experience = dict[str, Any]  # the environments' state, and any replay

_PIECE_BYTES = 2**23


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """Gives slices of rows."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        width = math.prod(self.shape[1:])
        count = rows.stop - rows.start
        offset = self.offset + rows.start * width * self.dtype.itemsize
        flat = np.fromfile(self.path, self.dtype, count * width, offset=offset)
        return flat.reshape(count, *self.shape[1:])


def write_experience(experience: Experience, path: Path) -> None:
    """A crash leaves any previous file whole."""
    replay = experience["replay"]
    arrays = replay["arrays"] if replay else {}
    firsts = {name: array[:1] for name, array in arrays.items()}
    outline = {n: (row.dtype, (len(arrays[n]), *row.shape[1:])) for n, row in firsts.items()}
    head = experience | {"replay": replay and replay | {"arrays": {}}, "following": outline}
    with replacing(path) as partial, partial.open("wb") as file:
        pickle.dump(head, file, protocol=5)
        for name, array in arrays.items():
            height = max(1, _PIECE_BYTES // max(1, firsts[name].nbytes))
            for first in range(0, len(array), height):
                file.write(array[first : first + height].reshape(-1).view(np.uint8))


def read_experience(path: Path) -> Experience:
    """This unpickles, so only a resume may call it."""
    with path.open("rb") as file:
        experience = pickle.load(file)
        offset = file.tell()
    for name, (dtype, shape) in experience.pop("following", {}).items():
        experience["replay"]["arrays"][name] = StoredArray(path, offset, dtype, shape)
        offset += math.prod(shape) * dtype.itemsize
    if offset > path.stat().st_size:
        raise EOFError("it is cut short")
    return experience
