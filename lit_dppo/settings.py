"""Declares a setting once, with its type, default, limits and help, on the class that uses it."""

import collections
import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, overload

from lit_dppo.errors import SettingError, suggestion

T = TypeVar("T")
REQUIRED = inspect.Parameter.empty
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
        """The same rule, with null allowed."""
        return Rule(
            self.annotation | None,
            f"{self.description}, or null",
            lambda value: value is None or self.accepts(value),
            lambda value: None if value is None else self.convert(value),
        )

    def or_auto(self) -> "Rule[T]":
        """A rule in `config/plan.py` decides the value of `auto`."""
        return Rule(
            self.annotation | Literal["auto"],
            f"{self.description}, or {AUTO}",
            lambda value: value == AUTO or self.accepts(value),
            lambda value: value if value == AUTO else self.convert(value),
        )

    def check(self, key: str, value: object) -> T:
        """The value in its proper type, or an error that names `key`."""
        if not self.accepts(value):
            problem = f"must be {self.description}; got {value!r:.80}."
            raise SettingError(key, problem + suggestion(str(value)[:80], self.choices))
        return self.convert(value)


def _is_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    return isinstance(value, int) or math.isfinite(value)


def number(description: str, accepts: Callable[[float], bool]) -> Rule[float]:
    """A finite number that `accepts` allows."""
    return Rule(float, description, lambda value: _is_number(value) and accepts(value), float)


def whole(low: int, high: int = 10**15) -> Rule[int]:
    """A whole number within limits. `1e6` counts as one."""
    limits = f"of at least {low}" if high == 10**15 else f"from {low} to {high:,}"
    rule = number(limits, lambda value: value == int(value) and low <= value <= high)
    return Rule(int, f"a whole number {limits}", rule.accepts, int)


def one_of(*choices: str) -> Rule[str]:
    """One of these words."""
    return Rule(str, f"one of {', '.join(choices)}", choices.__contains__, choices=choices)


def list_of(item: Rule[T], shortest: int = 0) -> Rule[list[T]]:
    """A list of at least `shortest` items."""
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
LIST = Rule[Sequence[object]](
    Sequence[Any], "a list", lambda value: isinstance(value, list | tuple)
)
MAPPING = Rule[dict[str, Any]](dict[str, Any], "a mapping", lambda v: isinstance(v, Mapping))


@dataclasses.dataclass(frozen=True)
class Setting(Generic[T]):
    """One setting. On an instance of its class, it reads as the value."""

    rule: Rule[T]
    default: object
    help: str
    fixed: bool = False  # a resume cannot change it

    def __set_name__(self, owner: type, name: str) -> None:
        vars(self)["name"] = name

    @overload
    def __get__(self, settings: None, owner: type) -> Self: ...
    @overload
    def __get__(self, settings: "BaseSettings", owner: type) -> T: ...
    def __get__(self, settings: "BaseSettings | None", owner: type) -> Self | T:
        return self if settings is None else settings.data[vars(self)["name"]]

    def __set__(self, settings: "BaseSettings", value: T) -> None:
        settings.data[vars(self)["name"]] = value

    def with_default(self, default: object) -> Self:
        """The same setting, for a subclass with another default."""
        return dataclasses.replace(self, default=default)

    def with_auto(self, meaning: str) -> Self:
        """The same setting, for a subclass whose default is `auto`. `meaning` joins its help."""
        help = f"{self.help} {meaning}"
        return dataclasses.replace(self, rule=self.rule.or_auto(), default=AUTO, help=help)


class BaseSettings(collections.UserDict[str, Any]):
    """Subclasses declare `Setting` attributes. An instance holds a checked value for each."""

    section = ""  # what their keys begin with in messages

    @classmethod
    def declared(cls) -> dict[str, Setting[object]]:
        """Every setting by name, the inherited ones too."""
        names = [n for base in cls.__mro__ for n, v in vars(base).items() if isinstance(v, Setting)]
        return {name: getattr(cls, name) for name in names}

    @classmethod
    def check(cls, values: Mapping[str, object]) -> dict[str, Any]:
        """The values in their proper types. Keys that are not declared here pass unchanged."""
        checked = dict(values)
        for key, setting in cls.declared().items():
            if key in values:
                checked[key] = setting.rule.check(f"{cls.section}.{key}".lstrip("."), values[key])
        return checked

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Of every setting that has one, in its proper type."""
        declared = cls.declared().items()
        return cls.check({name: s.default for name, s in declared if s.default is not REQUIRED})

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        """From a constructor's keyword arguments, with defaults for the rest."""
        declared = cls.declared()
        values = cls.defaults() | cls.check(given)
        for key in values.keys() - declared.keys():
            raise TypeError(f"unexpected keyword argument {key!r}.{suggestion(key, declared)}")
        for key in declared.keys() - values.keys():
            raise TypeError(f"missing the argument {key!r}")
        return cls({name: values[name] for name in declared})

    @classmethod
    def viewing(cls, values: Mapping[str, object]) -> Self:
        """Without a copy, so that later changes to `values` show."""
        settings = cls()
        vars(settings)["data"] = values
        return settings

    if not TYPE_CHECKING:  # so that mypy catches a misspelt setting

        def __getattr__(self, name):
            """The arguments that a user's subclass adds."""
            return getattr(vars(self).get("data"), name)


def takes_settings(positional: int = 0) -> Callable[[T], T]:
    """Gives a class's constructor the signature and help of its `Settings`.

    `help()` and LightningCLI read those. The first `positional` settings need no keyword.
    """

    def decorate(cls: Any) -> Any:
        declared = cls.Settings.declared()
        construct = cls.__init__
        kinds = inspect.Parameter
        parameters = [kinds("self", kinds.POSITIONAL_OR_KEYWORD)]
        for index, (name, setting) in enumerate(declared.items()):
            kind = kinds.POSITIONAL_OR_KEYWORD if index < positional else kinds.KEYWORD_ONLY
            annotation = setting.rule.annotation
            parameters.append(kinds(name, kind, default=setting.default, annotation=annotation))
        signature = inspect.Signature(parameters)

        def __init__(self: object, *args: object, **kwargs: object) -> None:
            by_position = signature.bind_partial(self, *args).arguments
            construct(by_position.pop("self"), **by_position, **kwargs)

        lines = "".join(f"\n    {name}: {setting.help}" for name, setting in declared.items())
        vars(__init__)["__signature__"] = signature
        __init__.__doc__ = f"Settings.\n\nArgs:{lines}"
        cls.__init__ = __init__
        return cls

    return decorate


def require_known(
    section: str,
    keys: Iterable[str],
    known: Collection[str],
    of: str = "",
    elsewhere: Mapping[str, Collection[str]] | None = None,
) -> None:
    """Refuse an unknown key. The hint is a close one, or the section that has this one."""
    for key in keys:
        if key not in known:
            homes = [home for home, its_keys in (elsewhere or {}).items() if key in its_keys]
            hint = f" Did you mean {homes[0]}.{key}?" if homes else suggestion(key, known)
            raise SettingError(f"{section}.{key}", f"is not a setting{of}.{hint}")


def as_list(value: object) -> list[Any]:
    """For settings that take nothing, one item or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
