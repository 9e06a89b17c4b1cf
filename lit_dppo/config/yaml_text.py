"""Reads YAML as people save it, and refuses what would be misread.

Numbers follow YAML 1.2, and `yes`, `no`, `on` and `off` are booleans, as in YAML 1.1.
"""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from lit_dppo.errors import UsageError
from lit_dppo.redaction import mentions_secret

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000  # after aliases are expanded
MAX_DEPTH = 30

_INTEGER = re.compile(r"^[-+]?\d[\d_]*$")
_FLOAT = re.compile(
    r"^[-+]?((\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$"
)
_INTEGER_TAG = "tag:yaml.org,2002:int"
_FLOAT_TAG = "tag:yaml.org,2002:float"
_TUPLE_TAG = "tag:yaml.org,2002:python/tuple"  # some of Gymnasium's wrappers refuse a list


def _resolvers() -> dict[str | None, list[tuple[str, re.Pattern[str]]]]:
    """By first character: `1e6` is a number, `010` is ten, and `12:30` and dates are text."""
    resolvers = {}
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items():
        resolvers[first] = [rule for rule in rules if rule[0].endswith(("bool", "null", "merge"))]
    for first in "-+.0123456789":
        resolvers[first] += [(_INTEGER_TAG, _INTEGER), (_FLOAT_TAG, _FLOAT)]
    return resolvers


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _resolvers()


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _resolvers()

    def ignore_aliases(self, data: object) -> bool:
        """Write a repeated value out each time."""
        return True


def number(text: str) -> float | int:
    """`1e6` is an integer, which also serves wherever a float is wanted. `1000.0` is not."""
    value = float(text.replace("_", "").lower().replace(".inf", "inf"))
    is_whole = "e" in text.lower() and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _tuple(loader: _Loader, node: yaml.SequenceNode) -> tuple[object, ...]:
    return tuple(loader.construct_sequence(node, deep=True))


_Loader.add_constructor(_INTEGER_TAG, lambda _, node: int(node.value.replace("_", "")))
_Loader.add_constructor(_FLOAT_TAG, lambda _, node: number(node.value))
_Loader.add_constructor(_TUPLE_TAG, _tuple)
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(_TUPLE_TAG, items))


def dump(config: object, only_ascii: bool = False) -> str:
    """Text that `parse` reads back as the same value, with keys in their order."""
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=not only_ascii)


def dump_line(value: object) -> str:
    """A list or a mapping on one line, for a flag."""
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=True, width=MAX_BYTES).strip()


def read(path: Path) -> Any:
    """The value in a file of UTF-8 or UTF-16. Any fault in it is a UsageError."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is larger than a config may be ({MAX_BYTES // 1024} KB)")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text") from None
    # Text copied from a web page has no-break spaces, which YAML would take for letters.
    return parse(text.replace("\u00a0", " "), str(path))


def parse(text: str, source: str) -> Any:
    """The value in `text`. `source` names it in messages."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _inspect(root, source)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise UsageError(_explain(error, text, source)) from None
    except RecursionError:
        raise UsageError(f"{source} nests deeper than {MAX_DEPTH} levels") from None
    except UsageError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{source} is not YAML: {str(error).splitlines()[0]}") from None


def _inspect(root: yaml.Node, source: str) -> None:
    """Refuse repeated keys, NaN, and aliases that expand to too much."""
    waiting: list[tuple[yaml.Node, tuple[str, ...]]] = [(root, ())]
    count = 0
    while waiting:
        node, keys = waiting.pop()
        count += len(node.value) if isinstance(node, yaml.CollectionNode) else 0
        if count > MAX_VALUES or len(keys) > MAX_DEPTH:
            raise UsageError(
                f"{source} expands to more than a config may hold ({MAX_VALUES:,} values, "
                f"{MAX_DEPTH} levels). Check its aliases."
            )
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else "?"
                if name in seen:
                    where = f"{source}, line {key.start_mark.line + 1}"
                    raise UsageError(f"{where}: {'.'.join((*keys, name))} is given twice")
                seen.add(name)
                waiting += [(key, (*keys, name)), (value, (*keys, name))]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        elif node.tag == _FLOAT_TAG and "nan" in node.value.lower():
            raise UsageError(f"{source}: {'.'.join(keys) or 'the value'} is NaN")


def _explain(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    mark = error.problem_mark or error.context_mark
    lines = text.splitlines() or [""]
    index = min(mark.line, len(lines) - 1) if mark else 0
    problem = "a tab, where YAML needs spaces" if "\t" in lines[index] else error.problem
    if mentions_secret(lines[index]):
        return f"{source}, line {index + 1}: this is not YAML. Put any secret in quotes."
    return f"{source}, line {index + 1} ({lines[index].strip()[:60]!r}): {problem}"
