"""What each shortcut saves of a run with default settings."""

import argparse
from functools import partial

from harness import NO_RECIPE, in_turn, ours, print_machine

RUNS = {
    "numpy_actor": f"--env HalfCheetah-v5 {NO_RECIPE} --steps 102400",
    "profiler_off": f"--env Hopper-v5 {NO_RECIPE} --steps 102400",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print_machine()
    for name in args.names:
        print(f"{name}: {RUNS[name]}")
        run = partial(ours, f"{RUNS[name]} --eval-every 0")
        in_turn(args.rounds, {"without": partial(run, LIT_DPPO_WITHOUT=name), "with": run})


if __name__ == "__main__":
    main()
