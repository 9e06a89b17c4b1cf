"""Steps per second with default settings, beside an earlier commit's."""

import argparse
from functools import partial

from harness import NO_RECIPE, compare_with_commit, ours, print_machine

STEPS = {"PPO": 150_000, "SAC": 3000, "TD3": 3000}
# So that every step of an off-policy run comes with an update.
FLAGS = {"PPO": "", "SAC": "--model.warmup_steps 0", "TD3": "--model.warmup_steps 0"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--algorithms", nargs="+", default=list(STEPS))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print_machine()
    task = f"--env HalfCheetah-v5 {NO_RECIPE} --eval-every 0"
    contenders = {
        name: partial(ours, f"{task} --model {name} --steps {STEPS[name]} {FLAGS[name]}")
        for name in args.algorithms
    }
    compare_with_commit(args.commit, args.rounds, contenders)


if __name__ == "__main__":
    main()
