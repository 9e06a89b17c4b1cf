"""List the shipped recipes."""

import argparse

from lit_dppo.config.recipes import shipped


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser("lit-dppo recipes", description=__doc__).parse_args(arguments)
    recipes = shipped()
    for name, path in recipes.items():
        summary = path.read_text().partition("\n")[0].removeprefix("# ")
        print(f"{name:<{max(map(len, recipes))}}  {summary}")
