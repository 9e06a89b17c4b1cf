"""PPO's steps per second beside Stable-Baselines3's, at equal settings.

16 environments x 128 steps, 5 epochs of 512, 64-64 tanh networks, observation and return
normalisation, no evaluation. These are our defaults.
"""

import argparse
import os
from functools import partial

from harness import in_turn, ours, peer, print_machine

EQUAL = {"n_steps": 128, "n_epochs": 5, "batch_size": 512, "learning_rate": 1e-3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["HalfCheetah-v5", "Hopper-v5"])
    parser.add_argument("--steps", type=int, default=204_800)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_machine()
    for env in args.envs:
        print(env)
        task = f"--env {env} --steps {args.steps}"
        flags = f"{task} --config {os.devnull} --eval-every 0"  # the defaults, not the recipe
        contenders = {
            "Stable-Baselines3": partial(peer, f"{task} --num-envs 16", **EQUAL),
            "lit-dppo fit": partial(ours, flags, driver="fit"),
            "lit-dppo run": partial(ours, flags),
            "lit-dppo run, overlap": partial(ours, f"{flags} --data.overlap true"),
        }
        in_turn(args.rounds, contenders)


if __name__ == "__main__":
    main()
