"""Trains recipes on several seeds, and scores each last checkpoint in stock Gymnasium.

Runs are kept in benchmarks/results/scores, where `lit-dppo plot` can draw them. One that is
already there is scored again but not retrained.
"""

import argparse
import json
import statistics

from harness import RESULTS, SEEDS, ours, print_machine, score

TASKS = ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid"]
# These recipes were tuned on the usual seeds.
OWN_SEEDS = {"Hopper-v5_ppo": [601, 602, 603], "Humanoid-v5_ppo": [501, 502, 503]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=[f"{task}-v5_ppo" for task in TASKS])
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--episodes", type=int, default=20)
    args = parser.parse_args()
    print_machine()
    for recipe in args.recipes:
        scores = []
        for seed in args.seeds or OWN_SEEDS.get(recipe, SEEDS):
            run = RESULTS / "scores" / recipe / f"seed_{seed}"
            if not run.exists():
                ours(f"--config {recipe} --seed {seed}", run)
            summary = json.loads((run / "summary.json").read_text())
            name = "solved.ckpt" if summary["status"] == "solved" else "last.ckpt"
            scores.append(score(run / "checkpoints" / name, args.episodes))
            cost = f"{summary['env_steps']:,} steps, {summary['seconds']:.0f} s"
            print(
                f"  {recipe} seed {seed}: {scores[-1]:,.0f} ({summary['status']}, {cost})",
                flush=True,
            )
        print(f"{recipe}: mean {statistics.fmean(scores):,.0f}", flush=True)


if __name__ == "__main__":
    main()
