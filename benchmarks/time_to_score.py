"""Wall-clock time on HalfCheetah-v5 to the score that SB3's default PPO has after 1M steps.

Ours is the recipe, and its time includes start-up and an evaluation every 20,480 steps. SB3 is
also given our settings, as far as it has them; that time leaves out start-up and evaluations.
"""

import argparse
import math

from harness import ours, peer, print_machine

TASK = "--env HalfCheetah-v5 --steps 1000000"
EVERY = 20_480
OUR_SETTINGS = {
    "n_steps": 64,
    "n_epochs": 5,
    "batch_size": 256,
    "gae_lambda": 0.9,
    "ent_coef": 0.002,
    "learning_rate": 1e-3,
    "linear_schedule": True,
    "max_grad_norm": 1.0,
    "policy_kwargs": {"net_arch": [128, 128], "log_std_init": -0.7, "activation_fn": "SiLU"},
}


def first_time(points: list[tuple[float, float]], bar: float) -> float:
    return next((seconds for seconds, score in points if score >= bar), math.inf)


def our_time(seed: int, bar: float) -> float:
    run = ours(f"{TASK} --seed {seed} --eval-every {EVERY}")
    clock, scores = run["scalars"]["time/seconds"], run["scalars"]["eval/return"]
    outside = run["wall"] - run["seconds"]  # start-up, and to be safe shut-down too
    return outside + first_time([(clock[step], score) for step, score in scores.items()], bar)


def tuned_peer_time(seed: int, bar: float) -> float:
    flags = f"{TASK} --seed {seed} --num-envs 16 --episodes 10 --every {EVERY} --stop-at {bar}"
    run = peer(flags, **OUR_SETTINGS)
    return first_time(run["curve"], bar)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument(
        "--default-peer",
        nargs=2,
        type=float,
        metavar=("SCORE", "SECONDS"),
        help="an earlier result of SB3's defaults, to save a quarter of an hour",
    )
    args = parser.parse_args()
    print_machine()
    if not args.default_peer:
        run = peer(f"{TASK} --seed {args.seeds[0]} --episodes 10")
        args.default_peer = run["score"], run["wall"]
    bar, seconds = args.default_peer
    print(f"SB3's defaults: {bar:,.0f} after {seconds:.0f} s")
    for seed in args.seeds:
        mine, theirs = our_time(seed, bar), tuned_peer_time(seed, bar)
        print(
            f"seed {seed}: lit-dppo {mine:.0f} s, SB3 with our settings {theirs:.0f} s", flush=True
        )


if __name__ == "__main__":
    main()
