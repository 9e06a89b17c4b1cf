"""PPO on a private local Ray beside the process pool, on HalfCheetah-v5."""

import argparse
from functools import partial

from harness import in_turn, ours, print_machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=153_600)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_machine()
    flags = f"--env HalfCheetah-v5 --steps {args.steps} --eval-every 0"
    in_turn(
        args.rounds,
        {"processes": partial(ours, flags), "Ray": partial(ours, f"{flags} --ray local")},
    )


if __name__ == "__main__":
    main()
