"""TD3's and SAC's steps per second beside Stable-Baselines3's and SBX's, at equal settings.

HalfCheetah-v5, 256-256 ReLU networks, Adam, batches of 256, one update a step.
"""

import argparse
import os
import timeit
from functools import partial

import numpy as np
import torch
from harness import NO_RECIPE, in_turn, ours, peer, print_machine

EQUAL = {"batch_size": 256, "learning_starts": 0, "policy_kwargs": {"net_arch": [256, 256]}}
AS_THE_PEERS = (
    "--model.hidden_sizes [256,256] --model.activation relu --model.layer_norm false "
    "--model.optimizer adam --model.n_step 1 --model.actor_delay 1 "
    "--model.minibatch_size 256 --model.weight_decay 0 --model.balance_inputs false"
)
# Products of three 256 x 256 matrices in an update. The narrow layers add about a tenth.
WIDE_PRODUCTS = {"TD3": 11.5, "SAC": 16}


def peak_multiplications() -> float:
    """Per second, in the quicker library's product of two large matrices, on all cores."""
    square = np.ones((2048, 2048), np.float32)
    products = (partial(lambda m: m @ m, matrix) for matrix in (square, torch.from_numpy(square)))
    return len(square) ** 3 / min(min(timeit.repeat(p, number=1, repeat=5)) for p in products)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(WIDE_PRODUCTS))
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_machine()
    task = f"--env HalfCheetah-v5 --steps {args.steps}"
    theirs = partial(peer, train_freq=16, gradient_steps=64, **EQUAL)
    for name in args.algorithms:
        print(name)
        their_flags = f"{task} --algorithm {name} --num-envs 4"
        peers = {
            "Stable-Baselines3": partial(theirs, f"{their_flags} --threads {os.cpu_count()}"),
            "SBX": partial(theirs, f"{their_flags} --library sbx"),
        }
        flags = f"{task} {NO_RECIPE} --model {name} --model.warmup_steps 0 --eval-every 0"
        own = {"lit-dppo run": partial(ours, f"{flags} {AS_THE_PEERS}" if name == "SAC" else flags)}
        if name == "SAC":
            own["with its own defaults"] = partial(ours, flags)
        speed = in_turn(args.rounds, peers | own, peers=2)["lit-dppo run"]
        share = speed * WIDE_PRODUCTS[name] * 256**3 / peak_multiplications()
        print(f"  wide products alone come to {share:.0%} of the processor's peak")


if __name__ == "__main__":
    main()
