"""PPO's steps per second beside Stable-Baselines3's and SBX's, at equal settings.

16 environments x 128 steps, 5 epochs of 512, 64-64 tanh networks, observation and return
normalisation, no evaluation.
"""

import argparse
from functools import partial

from harness import PLAIN_PPO, compare_with_commit, in_turn, ours, peer, print_machine

EQUAL = {"n_steps": 128, "n_epochs": 5, "batch_size": 512, "learning_rate": 1e-3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["HalfCheetah-v5", "Pendulum-v1"])
    parser.add_argument("--steps", type=int, default=122_880)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", metavar="COMMIT", help="that commit, in place of the peer")
    args = parser.parse_args()
    print_machine()
    for env in args.envs:
        print(env)
        task = f"--env {env} --steps {args.steps}"
        flags = f"{task} {PLAIN_PPO} --eval-every 0 --data.overlap"
        contenders = {
            "lit-dppo fit": partial(ours, f"{flags} true", driver="fit"),
            "lit-dppo run": partial(ours, f"{flags} true"),
            "lit-dppo run, no overlap": partial(ours, f"{flags} false"),
        }
        if args.against:
            compare_with_commit(args.against, args.rounds, contenders)
        else:
            theirs = partial(peer, f"{task} --num-envs 16", **EQUAL)
            sbx = partial(peer, f"{task} --num-envs 16 --library sbx", **EQUAL)
            in_turn(args.rounds, {"Stable-Baselines3": theirs, "SBX": sbx} | contenders, peers=2)


if __name__ == "__main__":
    main()
