"""Steps per second with default settings, beside an earlier commit's."""

import argparse
from functools import partial

from harness import NO_RECIPE, compare_with_commit, ours, print_machine

# With no warm-up, every step of an off-policy run comes with an update.
_REPLAY = "--env HalfCheetah-v5 --steps 1500 --model.warmup_steps 0"
CASES = {
    "PPO-free": "--env free_env:Free --steps 300000",
    "PPO": "--env HalfCheetah-v5 --steps 300000",
    "SAC": f"--model SAC {_REPLAY}",
    "TD3": f"--model TD3 {_REPLAY}",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print_machine()
    flags = f"{NO_RECIPE} --eval-every 0"
    contenders = {name: partial(ours, f"{CASES[name]} {flags}") for name in args.cases}
    compare_with_commit(args.commit, args.rounds, contenders)


if __name__ == "__main__":
    main()
