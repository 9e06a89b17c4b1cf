"""Asks for the secrets that a stored config or checkpoint leaves out."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config
from lit_dppo.errors import UsageError
from lit_dppo.redaction import PLACEHOLDER, holds_secret, lacks_secret, overridden, redact, updated

_SHORT_FLAGS = {"data.env_kwargs": "env-kwargs", "data.ray": "ray"}


def require_secrets(settings: Mapping[str, object]) -> None:
    """Refuse settings, by dotted key, that hold a placeholder. The message has the flags."""
    flags = [_flag(key, value) for key, value in settings.items() if lacks_secret(value)]
    if flags:
        raise UsageError(
            f"this needs a secret, and secrets are not stored. Add {' '.join(flags)} with the "
            f"value in place of {PLACEHOLDER}, or from Python pass the same setting."
        )


def secret_settings(config: Config) -> dict[str, object]:
    """The settings that hold a secret, by dotted key."""
    return {key: value for key, value in config.flat().items() if holds_secret(value, key)}


def keep_missing(config: Config, stored: Config) -> None:
    """New kwargs replace a run's own, but a secret that they leave out is still asked for."""
    data = config.values["data"]
    for name in ("env_kwargs", "eval_env_kwargs"):
        earlier = stored.values["data"].get(name) or {}
        missing = {key: value for key, value in earlier.items() if lacks_secret(value)}
        if missing and isinstance(data.get(name), Mapping):
            data[name] = overridden(earlier, updated(missing, data[name]))


def _flag(key: str, value: object) -> str:
    part = _missing_part(redact(value))
    text = part if isinstance(part, str) else json.dumps(part)
    if not isinstance(part, str) and json.loads(text) != part:  # JSON has no tuples
        text = yaml_text.dump_line(part)
    return shlex.join([f"--{_SHORT_FLAGS.get(key, key)}", text])


def _missing_part(value: object) -> Any:
    """A list must be given whole."""
    if isinstance(value, Mapping):
        return {key: _missing_part(item) for key, item in value.items() if lacks_secret(item)}
    return value
