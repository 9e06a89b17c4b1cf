"""Tells secrets from other settings, and keeps them out of files and messages.

A run holds the real values in memory. Whatever writes settings passes them through `redact`, and so
does whatever compares them with stored ones.
"""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

PLACEHOLDER = "<secret-not-stored>"
SHORTEST_SEARCHED = 6  # a shorter secret would be found by chance inside other text

_KEY_KINDS = (
    "access|account|anthropic|api|app|auth|client|consumer|encryption|licen[cs]e|openai|private|"
    "secret|signing|ssh|subscription|wandb"
)
# These match a name in snake_case.
_SECRET_NAME = re.compile(
    rf"pass(word|wd|phrase)|credential|authori[sz]ation|apikey|(^|_)({_KEY_KINDS})_?keys?(_|$)"
    r"|(access|api|auth)_?token|(secrets?|token|(^|_)(auth|bearer|cookie|creds|jwt|pwd))$"
    r"|(^|_)(secret|token)_|^auth_header$|^pass$|(db|user)_pass$"
)
_INNOCENT_NAME = re.compile(
    r"_(dim|dir|env|file|len|length|name|path|size|type|url|var)$"  # these only describe one
    r"|_(budget|cost|count|door|level|limit|mode|room)$|token_ids?$|(^|_)(max|min|num)_"
    r"|(^|_)(bos|cls|end|eos|mask|pad|per|sep|start|stop|unk)_token$"
)
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{20,}")  # a secret under any `*_key`
# These match inside text. Each has the group `value`, and any `name` must be a secret's.
_IN_TEXT = (
    re.compile(r"://[^/\s:@]*:(?!\d+/)(?P<value>\S+)@"),
    re.compile(r"\b(?:Bearer|Basic) (?P<value>(?=\S*[\d<=-])[^\s,;'\"]{6,})"),
    re.compile(r"(?<!\S)--(?P<name>[\w.-]+) (?=(?P<value>[^\s'\"-]\S*))"),
    re.compile(r"^(?P<name>[\w-]+): (?P<value>\S+)$", re.MULTILINE),
    re.compile(r"https?://(?P<value>[^/\s:@]+)@"),
    re.compile(r"""(?<![\w./-])(?P<name>[\w.-]+)=(?=(?P<value>[^\s&;,'"]+))"""),
    re.compile(r"""(?<![\w./-])(?P<name>[\w.-]+)(['"]: ?|=)['"](?=(?P<value>[^'"]+))"""),
)
_seen: set[str] = set()  # in this process, for `scrub`


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """`api_key`, `apiKey` and `HF_TOKEN` are. `key`, `max_tokens` and `password_file` are not."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    snake_case = "_".join(words).lower().removesuffix("_value")
    return bool(_SECRET_NAME.search(snake_case)) and not _INNOCENT_NAME.search(snake_case)


def redact(value: object, name: object = "") -> Any:
    """A copy of some settings, with the placeholder for each secret. `name` is their own."""
    if _is_secret(name, value):
        return PLACEHOLDER
    if isinstance(value, Mapping):
        names = _names(value)
        secret = [item for key, item in value.items() if _is_secret(names[key], item)]
        own = set(_leaves(secret))
        return {key: redact(without(item, own), names[key]) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return _like(value, (redact(item, flag) for flag, item in _with_flags(value)))
    if isinstance(value, str):
        for start, end in reversed(_spans(value)):
            value = f"{value[:start]}{PLACEHOLDER}{value[end:]}"
    return value


def without(value: object, secrets: set[str | int]) -> Any:
    """With the placeholder wherever text repeats one of these, under whatever name."""
    texts = [str(secret) for secret in secrets if len(str(secret)) >= SHORTEST_SEARCHED]
    for text in sorted(texts, key=len, reverse=True):
        value = _replace(value, text, PLACEHOLDER)
    return value


def secrets_in(value: object, name: object = "", place: str = "") -> dict[str, str | int]:
    """Each secret in some settings, by its place in them."""
    if _is_secret(name, value):
        return {f"{place}.{index}": leaf for index, leaf in enumerate(_leaves(value))}
    found: dict[str, str | int] = {}
    if isinstance(value, Mapping):
        for key, own_name in _names(value).items():
            found |= secrets_in(value[key], own_name, f"{place}.{key}")
    elif isinstance(value, list | tuple):
        for index, (flag, item) in enumerate(_with_flags(value)):
            found |= secrets_in(item, flag, f"{place}.{index}")
    elif isinstance(value, str):
        for index, (start, end) in enumerate(_spans(value)):
            found[f"{place}.{index}"] = value[start:end]
    return found


def holds_secret(value: object, name: object = "") -> bool:
    """Whether there is a secret in it, or the placeholder of one."""
    return lacks_secret(redact(value, name))


def mentions_secret(text: str) -> bool:
    """Whether text that could not be parsed may hold a secret, and so must not be quoted."""
    return holds_secret(text) or any(map(is_secret_name, re.findall(r"[\w-]+", text)))


def lacks_secret(value: object) -> bool:
    """Whether there is a placeholder in it."""
    return any(PLACEHOLDER in str(leaf) for leaf in _leaves(value))


def blanked(value: object) -> Any:
    """With empty text for each placeholder, for making a stored policy's layers again."""
    return _replace(value, PLACEHOLDER, "") if lacks_secret(value) else value


def overridden(earlier: object, given: object, name: object = "") -> Any:
    """`given`, unless it is a mapping of secrets only. Those are added to the earlier mapping."""
    if _is_secret(name, given) or not (isinstance(earlier, Mapping) and isinstance(given, Mapping)):
        return given
    are_secret = [holds_secret(given[k], k) or holds_secret(earlier.get(k), k) for k in given]
    return updated(earlier, given) if given and all(are_secret) else given


def updated(earlier: Mapping[str, object], given: Mapping[str, object]) -> dict[str, Any]:
    """As `earlier | given`, but a nested secret leaves the entries beside it as they were."""
    return dict(earlier) | {key: overridden(earlier.get(key), given[key], key) for key in given}


def remember(settings: object) -> None:
    """From now on, `scrub` knows the secrets in these settings."""
    _seen.update(map(str, secrets_in(settings).values()))


def scrub(message: str) -> str:
    """A message without secrets. It may quote a user's code, or Gymnasium's list of kwargs."""
    return redact(without(message, set(_seen)))


@contextlib.contextmanager
def scrubbing_errors() -> Iterator[None]:
    """Scrubs whatever is raised, and its causes, which a traceback shows."""
    try:
        yield
    except Exception as raised:
        chain: list[BaseException] = [raised]
        for error in chain:
            error.args = tuple(scrub(arg) if isinstance(arg, str) else arg for arg in error.args)
            for cause in (error.__cause__, error.__context__):
                if cause and cause not in chain:
                    chain.append(cause)
        raise


def _is_secret(name: object, value: object) -> bool:
    if not isinstance(name, str):
        return False
    if name.lower().endswith("key") and isinstance(value, str) and _RANDOM_TEXT.fullmatch(value):
        return True
    return is_secret_name(name) and any(_leaves(value))


def _names(settings: Mapping[Any, object]) -> dict[object, object]:
    """Each entry's name. In `{"name": "API_KEY", "value": ...}` it is not the key."""
    names: dict[object, object] = {key: key for key in settings}
    if settings.keys() == {"name", "value"}:
        names["value"] = settings["name"]
    return names


def _leaves(value: object) -> Iterator[str | int]:
    """What could be a secret: text, and whole numbers as long as a PIN."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif isinstance(value, bytes) and value:
        yield value.decode(errors="surrogateescape")
    elif (isinstance(value, str) and value) or (isinstance(value, int) and value >= 1000):
        yield value


def _with_flags(items: Sequence[object]) -> Iterator[tuple[str, object]]:
    """Each item with its name, as in `["--password", "..."]` or `("api_key", "...")`."""
    if len(items) == 2 and isinstance(items[0], str) and not _is_word(items[1]):
        yield from [("", items[0]), (items[0], items[1])]
        return
    flag = ""
    for item in items:
        if isinstance(item, str) and item.startswith("--"):
            yield "", item
            flag = "" if "=" in item else item
        else:
            yield flag, item
            flag = ""


def _is_word(item: object) -> bool:
    """Two words are more likely a list of observation keys than a name and a secret."""
    return isinstance(item, str) and bool(re.fullmatch(r"[a-z_/]+\d?", item))


def _spans(text: str) -> list[tuple[int, int]]:
    """Where secrets lie in a URL, a connection string or JSON, in order and without overlap."""
    matches = [match for pattern in _IN_TEXT for match in pattern.finditer(text)]
    spans: list[tuple[int, int]] = []
    for match in sorted(matches, key=lambda match: match.start("value")):
        is_secret = "name" not in match.groupdict() or is_secret_name(match["name"])
        if is_secret and not (spans and match.start("value") < spans[-1][1]):
            spans.append(match.span("value"))
    return spans


def _replace(value: object, old: str, new: str) -> object:
    if isinstance(value, Mapping):
        return {key: _replace(item, old, new) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return _like(value, (_replace(item, old, new) for item in value))
    if isinstance(value, str):  # a placeholder stays whole, even where the password is "secret"
        return new.join(part.replace(old, new) for part in value.split(PLACEHOLDER))
    return value


def _like(original: object, items: Iterable[object]) -> object:
    return tuple(items) if isinstance(original, tuple) else list(items)
