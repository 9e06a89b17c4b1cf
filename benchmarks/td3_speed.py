"""TD3's steps per second beside Stable-Baselines3's: 256-256, batch 256, one update a step."""

import argparse
import os
from functools import partial

from harness import in_turn, ours, peer, print_machine

EQUAL = {"batch_size": 256, "learning_starts": 100, "policy_kwargs": {"net_arch": [256, 256]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3200)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_machine()
    task = f"--env HalfCheetah-v5 --steps {args.steps}"
    theirs = partial(peer, train_freq=16, gradient_steps=64, **EQUAL)
    their_flags = f"{task} --algorithm TD3 --num-envs 4"
    flags = f"{task} --config {os.devnull} --model TD3 --model.warmup_steps 100 --eval-every 0"
    contenders = {
        "Stable-Baselines3, 1 thread": partial(theirs, their_flags),
        "Stable-Baselines3, all cores": partial(
            theirs, f"{their_flags} --threads {os.cpu_count()}"
        ),
        "lit-dppo run": partial(ours, f"{flags} --data.overlap true"),
    }
    in_turn(args.rounds, contenders)


if __name__ == "__main__":
    main()
