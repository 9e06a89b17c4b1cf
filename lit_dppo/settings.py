"""Declares a setting once, with its type, default, limits and help, on the class that uses it."""

import collections
import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, overload

from lit_dppo.errors import SettingError, suggestion

T = TypeVar("T")
REQUIRED: Any = inspect.Parameter.empty
AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class Rule(Generic[T]):
    """The values that a setting takes. `convert` gives the proper type, as an int for `1e6`."""

    annotation: Any
    description: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], T] = lambda value: value
    choices: Sequence[str] = ()

    def or_null(self) -> "Rule[T | None]":
        return Rule(
            self.annotation | None,
            f"{self.description}, or null",
            lambda value: value is None or self.accepts(value),
            lambda value: None if value is None else self.convert(value),
        )

    def or_auto(self) -> "Rule[T]":
        """The setting's owner puts a value in place of `auto` before anyone reads it."""
        return Rule(
            self.annotation | Literal["auto"],
            f"{self.description}, or {AUTO}",
            lambda value: value == AUTO or self.accepts(value),
            lambda value: value if value == AUTO else self.convert(value),
        )

    def check(self, key: str, value: Any) -> T:
        if not self.accepts(value):
            problem = f"must be {self.description}; got {value!r:.80}."
            raise SettingError(key, problem + suggestion(str(value)[:80], self.choices))
        return self.convert(value)


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and abs(value) < math.inf


def number(description: str, accepts: Callable[[float], bool]) -> Rule[float]:
    return Rule(float, description, lambda value: _is_number(value) and accepts(value), float)


def whole(low: int, high: int = 10**15) -> Rule[int]:
    limits = f"of at least {low}" if high == 10**15 else f"from {low} to {high:,}"
    rule = number(limits, lambda value: value == int(value) and low <= value <= high)
    return Rule(int, f"a whole number {limits}", rule.accepts, int)


def one_of(*choices: str) -> Rule[str]:
    return Rule(str, f"one of {', '.join(choices)}", choices.__contains__, choices=choices)


def list_of(item: Rule[T], shortest: int = 0) -> Rule[list[T]]:
    return Rule(
        Sequence[item.annotation],  # type: ignore[name-defined]
        f"a list, each item {item.description}",
        lambda value: (
            LIST.accepts(value) and len(value) >= shortest and all(map(item.accepts, value))
        ),
        lambda value: [item.convert(entry) for entry in value],
    )


def name_or(annotation: Any) -> Rule[Any]:
    """A name, or from Python the class or function itself."""
    return Rule(str | annotation, "a name", lambda value: TEXT.accepts(value) or callable(value))


NUMBER = number("a finite number", lambda _: True)
POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number of at least 0", lambda value: value >= 0)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
SEED = whole(0, 2**32 - 1)
FLAG = Rule[bool](bool, "true or false", lambda value: isinstance(value, bool))
TEXT = Rule[str](str, "text", lambda value: isinstance(value, str) and bool(value))
LIST = Rule[Sequence[Any]](Sequence[Any], "a list", lambda value: isinstance(value, list | tuple))
MAPPING = Rule[dict[str, Any]](dict[str, Any], "a mapping", lambda v: isinstance(v, Mapping))


@dataclasses.dataclass(frozen=True)
class Setting(Generic[T]):
    rule: Rule[T]
    default: Any
    help: str
    fixed: bool = False  # a resume cannot change it

    def __set_name__(self, owner: type, name: str) -> None:
        vars(self)["name"] = name

    @overload
    def __get__(self, settings: None, owner: type) -> Self: ...
    @overload
    def __get__(self, settings: "BaseSettings", owner: type) -> T: ...
    def __get__(self, settings: Any, owner: type) -> Any:
        return self if settings is None else settings.data[vars(self)["name"]]

    def __set__(self, settings: "BaseSettings", value: T) -> None:
        settings.data[vars(self)["name"]] = value

    def with_default(self, default: Any) -> Self:
        return dataclasses.replace(self, default=default)


class BaseSettings(collections.UserDict[str, Any]):
    """Subclasses declare `Setting` attributes. An instance holds a checked value for each."""

    section = ""  # what their keys begin with in messages

    @classmethod
    def declared(cls) -> dict[str, Setting[Any]]:
        names = [n for base in cls.__mro__ for n, v in vars(base).items() if isinstance(v, Setting)]
        return {name: getattr(cls, name) for name in names}

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values in their proper types. Keys that are not declared here pass unchanged."""
        checked, declared = dict(values), cls.declared()
        for key in filter(declared.__contains__, values):
            checked[key] = declared[key].rule.check(f"{cls.section}.{key}".lstrip("."), values[key])
        return checked

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a constructor's keyword arguments, with defaults for the rest."""
        defaults = {name: setting.default for name, setting in cls.declared().items()}
        for key in given.keys() - defaults.keys():
            raise TypeError(f"unexpected keyword argument {key!r}.{suggestion(key, defaults)}")
        values = defaults | dict(given)
        for key in (key for key, value in values.items() if value is REQUIRED):
            raise TypeError(f"missing the argument {key!r}")
        return cls(cls.check(values))

    @classmethod
    def viewing(cls, values: MutableMapping[str, Any]) -> Self:
        """Without a copy, so that later changes to `values` show."""
        settings: Any = cls()
        settings.data = values
        return settings

    def fill_auto(self, **values: Any) -> None:
        """Sets those that are still `auto`."""
        self.update({name: value for name, value in values.items() if self[name] == AUTO})

    if not TYPE_CHECKING:  # so that mypy catches a misspelt setting

        def __getattr__(self, name):
            """The arguments that a user's subclass adds."""
            return getattr(vars(self).get("data"), name)


def takes_settings(positional: int = 0) -> Callable[[T], T]:
    """Gives a class's constructor the signature and help of its `Settings`.

    `help()` and LightningCLI read those. The first `positional` settings need no keyword.
    """

    def decorate(cls: Any) -> Any:
        declared, construct, kinds = cls.Settings.declared(), cls.__init__, inspect.Parameter
        parameters = [kinds("self", kinds.POSITIONAL_OR_KEYWORD)]
        for index, (name, setting) in enumerate(declared.items()):
            kind = kinds.POSITIONAL_OR_KEYWORD if index < positional else kinds.KEYWORD_ONLY
            annotation = setting.rule.annotation
            parameters.append(kinds(name, kind, default=setting.default, annotation=annotation))
        signature = inspect.Signature(parameters)

        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            by_position = signature.bind_partial(self, *args).arguments
            construct(by_position.pop("self"), **by_position, **kwargs)

        lines = "".join(f"\n    {name}: {setting.help}" for name, setting in declared.items())
        vars(__init__)["__signature__"], __init__.__doc__ = signature, f"Settings.\n\nArgs:{lines}"
        cls.__init__ = __init__
        return cls

    return decorate


def as_list(value: Any) -> list[Any]:
    """For settings that take nothing, one item or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
