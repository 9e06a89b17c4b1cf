"""Finds the shipped recipes, and config files by name."""

from pathlib import Path

from lit_dppo.errors import UsageError, suggestion
from lit_dppo.paths import user_path

_PACKAGE = Path(__file__).parent.parent


def shipped() -> dict[str, Path]:
    """They are inside the package in a wheel, and beside it in a checkout."""
    inside = _PACKAGE / "configs"
    folder = inside if inside.is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def is_recipe(path: Path | None) -> bool:
    """Whether that file is one of the shipped ones."""
    return path in shipped().values()


def recipe_named(name: str) -> Path | None:
    """The shipped file of that name, in any case."""
    return next((path for known, path in shipped().items() if known.lower() == name.lower()), None)


def find_config(name: str) -> Path:
    """A file, or else a recipe, which may also be written `configs/NAME.yaml`."""
    path = user_path(name)
    if path.exists() and not path.is_dir():
        # In a checkout it can be a recipe, which callers know by its shipped path.
        return next((recipe for recipe in shipped().values() if recipe.samefile(path)), path)
    if recipe := recipe_named(name.removeprefix("configs/").removesuffix(".yaml")):
        return recipe
    nearby = [str(file) for file in path.parent.glob("*.y*ml")]
    hint = suggestion(name, [*shipped(), *nearby]) or " `lit-dppo recipes` lists them."
    raise UsageError(f"{name} is neither a config file nor a recipe.{hint}")
