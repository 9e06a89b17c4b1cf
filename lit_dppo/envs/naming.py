"""Names for users' classes and functions, so that configs and checkpoints hold only text.

An object handed over from Python (perhaps defined in a notebook) is remembered under its name.
`pack` and `unpack` carry such objects to other processes, which could not import them.
"""

import contextlib
import dataclasses
import importlib
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from lit_dppo.errors import INSTALLED, UsageError, describe, suggestion
from lit_dppo.redaction import redact

_OBJECT = "<Python object "
_DIGEST = " with checksum "
_REGISTRY = "<registry>"
_remembered: dict[str, Any] = {}


def remember(thing: object, name: str | None = None) -> str:
    """Keep it under `name`, or else under a unique name that is made from its own."""
    if name is None:
        qualified = getattr(thing, "__qualname__", type(thing).__qualname__)
        name = base = f"{getattr(thing, '__module__', '__main__')}.{qualified}"
        while _remembered.get(name, thing) is not thing:  # two lambdas, or a cell run twice
            name = f"{base}#{len(_remembered)}"
    _remembered[name] = thing
    return name


def class_path(cls: type) -> str:
    """`lit_dppo.Name` for one of ours, whichever module holds it. A user's is remembered."""
    return f"lit_dppo.{cls.__name__}" if cls.__module__.startswith("lit_dppo.") else remember(cls)


def recall(name: str) -> object:
    """What is remembered under that name, or None."""
    return _remembered.get(name)


def to_plain(value: object) -> Any:
    """`value` as data that YAML and checkpoints hold. Other objects become `<their name>`."""
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_plain(item) for item in value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    return remember(value, f"{_OBJECT}{remember(value)}{_digest(value)}>")


def remember_object(value: object, description: str, checksum: int) -> str:
    """As `to_plain` names an object, for one whose own name and parts would say little."""
    return remember(value, f"{_OBJECT}{description}{_DIGEST}{checksum:08x}>")


def _digest(value: Any) -> str:
    """Of an array's or a dataclass's contents, so that a resume can tell if they have changed."""
    if isinstance(value, np.ndarray):
        contents = value.tobytes()
    elif dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value)]
        fields = to_plain({name: getattr(value, name, None) for name in names})
        contents = re.sub(r"#\d+", "", repr(redact(fields))).encode()
    else:
        return ""
    return f"{_DIGEST}{zlib.crc32(contents):08x}"


def are_same(stored: object, given: object) -> bool:
    """Whether two values from `to_plain` mean the same. Secrets do not count."""
    if isinstance(stored, Mapping) and isinstance(given, Mapping):
        ours = redact(stored)
        theirs = redact(given)
        return ours.keys() == theirs.keys() and all(are_same(ours[k], theirs[k]) for k in ours)
    if isinstance(stored, list | tuple) and isinstance(given, list | tuple):
        return len(stored) == len(given) and all(map(are_same, stored, given))
    if isinstance(stored, str) and isinstance(given, str) and is_object(given) and _DIGEST in given:
        return _DIGEST not in stored or stored.split(_DIGEST)[1] == given.split(_DIGEST)[1]
    return stored == given


def is_plain(value: object) -> bool:
    """Whether a value from `to_plain` means the same in another process."""
    return not any(map(is_object, _texts(value)))


def is_object(value: object) -> bool:
    """Whether it stands for an object that only the process that named it has."""
    return isinstance(value, str) and value.startswith(_OBJECT)


def from_plain(value: object) -> Any:
    """Undo `to_plain`, which needs the objects to be remembered in this process."""
    if isinstance(value, dict):
        return {key: from_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(from_plain, value))
    if not (isinstance(value, str) and is_object(value)):
        return value
    if value not in _remembered:
        raise UsageError(
            f"this run needs {value}, which a checkpoint cannot hold. Pass the object to "
            "lit_dppo.train again, or for an environment, name one with --env."
        )
    return _remembered[value]


def import_module(name: str) -> ModuleType:
    """Import an installed module, or a file in the current folder."""
    name = name.removesuffix(".py").removeprefix("./").replace("/", ".")
    parts = name.split(".")
    # Importing `package.__main__` would run a program.
    if not all(part.isidentifier() for part in parts) or "__main__" in parts[1:]:
        raise UsageError(f"{name!r} is neither a module nor a Python file in the current folder")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        nearby = [file[:-3] for file in os.listdir() if file.endswith(".py")]
        hint = "" if name in nearby else suggestion(name, nearby)
        is_missing = isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name))
        cause = f"{type(error).__name__}: {error}" if is_missing else describe(error)
        raise UsageError(f"cannot import {name}: {cause}.{hint}") from error


def import_class(path: str, base: type) -> Any:
    """The class `module.Name`. Names may come from a checkpoint, so nothing else is returned."""
    found = recall(path)
    if found is None:
        module_name, _, name = path.partition("#")[0].replace(":", ".").rpartition(".")
        if not module_name:
            raise UsageError(f"{path!r} must name a class as module.Class")
        module = None if "<locals>" in path else import_module(module_name)
        found = getattr(module, name, None)
        if found is None and (module_name == "__main__" or "<locals>" in path):
            raise UsageError(
                f"{path} was defined in a training script or notebook. Define it in this one "
                "too, or name a copy in a file with --env and --data.wrappers."
            )
        if found is None:
            raise UsageError(f"{module_name} has no class {name}.{suggestion(name, dir(module))}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"{path} is not a subclass of {base.__name__}")
    return found


def pack(settings: object) -> bytes:
    """The remembered objects that `settings` names, with the code of the user's own modules."""
    named = {text: _remembered[text] for text in _texts(settings) if text in _remembered}
    # A function may make an id that its module registered, and that module is not run again.
    if any(callable(thing) and not isinstance(thing, type) for thing in named.values()):
        with contextlib.suppress(UsageError):
            return dumps(named | {_REGISTRY: _added_registrations()})
    return dumps(named)


def dumps(named: Mapping[str, object]) -> bytes:
    """For `pickle.loads` in another process. The names serve the message when that fails."""
    own = {module for module in list(sys.modules.values()) if is_users_own(module)}
    # Ray's hosts lack the user's files, so they travel by value. What cannot (a module that
    # holds a lock, say) is sent by name, which serves wherever the file can be imported.
    for by_value in (own, set()):
        for module in by_value:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(named)
        except Exception as error:
            failure = error
        finally:
            for module in by_value:
                cloudpickle.unregister_pickle_by_value(module)
    raise UsageError(
        f"{', '.join(named)} cannot be sent to other processes ({failure}). "
        "Create such resources inside the environment, or use workers=0."
    )


def unpack(packed: bytes) -> None:
    """Remember what `pack` sent, and register the ids that came with it."""
    _remembered.update(cloudpickle.loads(packed))
    gym.registry.update(_remembered.get(_REGISTRY, {}) | gym.registry)


def _added_registrations() -> dict[str, object]:
    """Without Gymnasium's own, and without any that would make a worker import a package."""

    def travels(entry: object) -> bool:
        if isinstance(entry, str):
            return not entry.startswith(("gymnasium.", "lit_dppo."))
        module = getattr(entry, "__module__", "")
        return module == "__main__" or is_users_own(sys.modules.get(module))

    own = {name: known for name, known in gym.registry.items() if travels(known.entry_point)}
    return _remembered.get(_REGISTRY, {}) | own  # a rank passes on what it was sent


def _texts(settings: object) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, Mapping | list | tuple):
        for item in settings.values() if isinstance(settings, Mapping) else settings:
            yield from _texts(item)


def is_users_own(module: object) -> bool:
    """Whether it is an imported Python file that is neither installed nor part of lit_dppo."""
    if type(module) is not ModuleType or sys.modules.get(module.__name__) is not module:
        return False
    file = vars(module).get("__file__") or ""
    return file.endswith(".py") and os.path.isabs(file) and not file.startswith(INSTALLED)
