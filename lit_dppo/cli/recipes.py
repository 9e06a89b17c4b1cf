"""List the recipes: ready-made settings for known tasks. Use one with run --config NAME."""

from lit_dppo.cli.flags import Parser
from lit_dppo.config.recipes import shipped


def main(arguments: list[str]) -> None:
    """Prints each recipe's name, and the comment on its first line."""
    Parser("recipes", __doc__).parse(arguments)
    recipes = shipped()
    for name, path in recipes.items():
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:<{max(map(len, recipes))}}  {summary}")
