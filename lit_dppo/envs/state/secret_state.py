"""Keeps an environment's secrets out of its saved state.

A saved state holds a secret's *place*: where in its kwargs or attributes the environment had it
when it was built. A restore takes the value from the same place in the new environment.
"""

import io
import itertools
import pickle
import re
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from lit_dppo import redaction

Secrets = Mapping[str, str | int]  # by place

_MARKED = re.compile("\0secret\0([^\0]*)\0")
_MOST_OBJECTS = 2000  # looked at, so that a large simulator costs no more than a small one
_MOST_ITEMS = 100  # of one list or dict


class StateSecrets:
    """The secrets in `given`, and those that a newly built environment has under a secret name."""

    def __init__(self, env: object, given: Secrets | None = None) -> None:
        self._values = {**(given or {}), **_attribute_secrets(env)}
        self._places = {value: place for place, value in reversed(self._values.items())}
        texts = [value for value in self._places if isinstance(value, str)]
        texts = [text for text in texts if len(text) >= redaction.SHORTEST_SEARCHED]
        self._texts = sorted(texts, key=len, reverse=True)
        redaction.remember({"secret": self._texts})

    def __bool__(self) -> bool:
        return bool(self._values)

    def mask(self, text: str) -> str:
        """With a mark in place of each secret."""
        if text in self._places:
            return _mark(self._places[text])
        for secret in self._texts:
            text = text.replace(secret, _mark(self._places[secret]))
        return text

    def unmask(self, text: str) -> str:
        """Undo `mask`, with this environment's values."""
        return _MARKED.sub(lambda match: str(self._value(match[1])), text)

    def persistent_id(self, thing: object) -> str | None:
        """For a pickler: its type and its masked text, if it holds a secret."""
        if type(thing) is int and thing in self._places:
            return f"int {self._places[thing]}"
        if type(thing) is str and (masked := self.mask(thing)) != thing:
            return f"str {masked}"
        if type(thing) is bytes:
            text = thing.decode(errors="surrogateescape")
            if (masked := self.mask(text)) != text:
                return f"bytes {masked}"
        return None

    def persistent_load(self, identifier: str) -> object:
        """For an unpickler: undo `persistent_id`."""
        kind, _, text = identifier.partition(" ")
        if kind == "int":
            return self._value(text)
        text = self.unmask(text)
        return text.encode(errors="surrogateescape") if kind == "bytes" else text

    def dumps(self, thing: object) -> bytes:
        """As `pickle.dumps`."""
        if not self:
            return pickle.dumps(thing)
        file = io.BytesIO()
        _Pickler(file, self).dump(thing)
        return file.getvalue()

    def loads(self, pickled: bytes) -> Any:
        """As `pickle.loads`."""
        return SecretUnpickler(io.BytesIO(pickled), self).load()

    def _value(self, place: str) -> str | int:
        if place not in self._values:
            raise ValueError(f"the environment no longer has the secret {place.strip('.0')}")
        return self._values[place]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, secrets: StateSecrets) -> None:
        super().__init__(file)
        self._secrets = secrets

    def persistent_id(self, thing: object) -> str | None:
        """Pickle calls this for every object, and writes what it gives in the object's place."""
        return self._secrets.persistent_id(thing)


class SecretUnpickler(pickle.Unpickler):
    """Puts the new environment's secrets back."""

    def __init__(self, file: io.BytesIO, secrets: StateSecrets) -> None:
        super().__init__(file)
        self._secrets = secrets

    def persistent_load(self, identifier: str) -> object:
        """Pickle calls this for whatever `persistent_id` has replaced."""
        return self._secrets.persistent_load(identifier)


def _mark(place: str) -> str:
    return f"\0secret\0{place}\0"


def _attribute_secrets(env: object) -> dict[str, str | int]:
    """Those from a function's closure, a variable of the process or the user's `gym.register`."""
    found: dict[str, str | int] = {}
    seen = {id(env)}
    waiting = [("self", env)]
    for place, owner in itertools.islice(waiting, _MOST_OBJECTS):
        for name, value in _children(owner):
            if isinstance(value, str) or redaction.is_secret_name(name):
                own = redaction.secrets_in(value, name, f"{place}.{name}")
                found |= {key: secret for key, secret in own.items() if _is_no_answer(secret)}
            if id(value) not in seen and not isinstance(value, str | int | float):
                seen.add(id(value))
                waiting.append((f"{place}.{name}", value))
    return found


def _children(owner: object) -> Iterable[tuple[str, object]]:
    if isinstance(owner, dict):
        return [(str(key), item) for key, item in itertools.islice(owner.items(), _MOST_ITEMS)]
    if isinstance(owner, list | tuple):
        return [(str(index), item) for index, item in enumerate(owner[:_MOST_ITEMS])]
    if isinstance(owner, type | ModuleType | FunctionType) or not type(owner).__dictoffset__:
        return []
    return list(vars(owner).items())


def _is_no_answer(secret: str | int) -> bool:
    """In a guessing game, `self.secret` is a word or a number, and part of the state."""
    text = str(secret)
    is_word_or_number = (text.isalpha() or text.isdigit()) and len(text) < 16
    return len(text) >= redaction.SHORTEST_SEARCHED and not is_word_or_number
