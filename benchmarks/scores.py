"""Trains on several seeds, and scores the policy that each run stands for, in stock Gymnasium.

A name is a recipe's, or an environment's, which is then trained with no recipe. Other flags go to
`lit-dppo run`. Runs are kept in benchmarks/results, where `lit-dppo plot` can draw them. One that
is already there is scored again but not retrained.
"""

import argparse
import json
import re
import shlex
from pathlib import Path
from statistics import fmean, median

from harness import NO_RECIPE, RESULTS, SEEDS, ours, print_machine, returns

from lit_dppo.config.recipes import recipe_named

TASKS = [f"{task}-v5" for task in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")]


def trained(name: str, flags: str, seed: int, group: str) -> Path:
    run = RESULTS / group / re.sub(r".*[:/]", "", name) / f"seed_{seed}"
    if not (run / "summary.json").exists():
        task = f"--config {name}" if recipe_named(name) else f"--env {name} {NO_RECIPE}"
        ours(f"{task} {flags} --seed {seed}", run)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("names", nargs="*", default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--group", default="scores", help="the folder in benchmarks/results")
    args, flags = parser.parse_known_args()
    print_machine()
    for name in args.names:
        played = []
        for seed in args.seeds:
            run = trained(name, shlex.join(flags), seed, args.group)
            summary = json.loads((run / "summary.json").read_text())
            played.append(own := returns(run, args.episodes))
            cost = (
                f"{summary['status']}, {summary['env_steps']:,} steps, {summary['seconds']:.0f} s"
            )
            print(f"  seed {seed}: {fmean(own):,.0f}, worst {min(own):,.0f} ({cost})", flush=True)
        means = [fmean(own) for own in played]
        worst = f"worst seed {min(means):,.0f}, worst episode {min(map(min, played)):,.0f}"
        failed = sum(each < median(own) / 2 for own in played for each in own)
        failures = f"{failed} of {sum(map(len, played))} under half their seed's median"
        print(f"{name}: mean {fmean(means):,.0f}, {worst}, {failures}", flush=True)


if __name__ == "__main__":
    main()
