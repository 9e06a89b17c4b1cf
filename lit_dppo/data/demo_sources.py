"""Finds the episodes that `data.demos` names: a local Minari dataset, or a list from Python."""

import os
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import cloudpickle
from gymnasium import spaces

from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, describe, import_extra, suggestion
from lit_dppo.paths import user_path


class DemoSource(NamedTuple):
    """Unchecked episodes, and the spaces that a dataset declares."""

    episodes: list[object]
    observation_space: spaces.Space | None
    action_space: spaces.Space | None

    @classmethod
    def of(cls, episodes: Iterable[object]) -> "DemoSource":
        """Of a Minari dataset, or of any episodes, which may be NumPy's open `.npz` files."""
        return cls(
            [dict(episode) if isinstance(episode, Mapping) else episode for episode in episodes],
            getattr(episodes, "observation_space", None),
            getattr(episodes, "action_space", None),
        )


def name_of_demos(demos: str | os.PathLike[str] | Iterable[object]) -> str:
    """What a config holds. Episodes are remembered under a name that follows their contents."""
    if isinstance(demos, str | os.PathLike):
        return os.fspath(demos)
    source = DemoSource.of(demos)
    checksum = zlib.crc32(cloudpickle.dumps(source))
    return naming.remember_object(source, f"{len(source.episodes)} episodes", checksum)


def read_demos(name: str) -> DemoSource:
    """Nothing is ever downloaded."""
    if naming.is_object(name):
        return naming.from_plain(name)
    minari = import_extra("minari", "minari")
    from minari.storage.datasets_root_dir import get_dataset_path

    root = get_dataset_path()
    folders = [user_path(name) / "data", user_path(name), root / name / "data"]
    folder = next((each for each in folders if (each / "metadata.json").is_file()), None)
    if folder is None:
        known = [
            str(file.parents[1].relative_to(root)) for file in root.rglob("data/metadata.json")
        ]
        problem = f"is {name}, which is neither a Minari dataset's folder nor one in {root}."
        hint = suggestion(name, known) or " To fetch a published one, use minari download."
        raise SettingError("data.demos", problem + hint)
    try:
        return DemoSource.of(minari.MinariDataset(folder))
    except Exception as error:
        problem = f"names {name}, which cannot be read: {describe(error)}"
        raise SettingError("data.demos", problem) from error
