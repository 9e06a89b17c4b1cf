"""Wall-clock time on HalfCheetah-v5 to the score that SB3's default PPO has after 1M steps.

Ours is the recipe, timed from launch to exit, with an evaluation every 20,480 steps. SB3 is also
given our settings, as far as it has them; that time leaves out start-up and evaluations.
"""

import argparse
import math
from statistics import median

from harness import SEEDS, ours, peer, print_machine

TASK = "--env HalfCheetah-v5 --steps 1000000"
EVERY = 20_480
OUR_SETTINGS = {
    "episode_steps": [100, 600],
    "n_steps": 64,
    "n_epochs": 5,
    "batch_size": 256,
    "gamma": 0.97,
    "gae_lambda": 0.8,
    "ent_coef": 0.005,
    "learning_rate": 1e-3,
    "linear_schedule": True,
    "max_grad_norm": 1.0,
    "policy_kwargs": {"net_arch": [128, 128], "log_std_init": -1.0},
}


def our_time(seed: int, bar: float) -> float:
    stop = f"--trainer.callbacks+=stop_at_score.StopAtScore --trainer.callbacks.score={bar}"
    run = ours(f"{TASK} --seed {seed} --eval-every {EVERY} {stop}")
    return run["wall"] if max(run["scalars"]["eval/return"].values()) >= bar else math.inf


def tuned_peer_time(seed: int, bar: float) -> float:
    flags = f"{TASK} --seed {seed} --num-envs 16 --episodes 10 --every {EVERY} --stop-at {bar}"
    curve = peer(flags, **OUR_SETTINGS)["curve"]
    return next((seconds for seconds, score in curve if score >= bar), math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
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
    times = []
    for seed in args.seeds:
        mine, theirs = our_time(seed, bar), tuned_peer_time(seed, bar)
        times.append((mine, theirs))
        print(
            f"seed {seed}: lit-dppo {mine:.1f} s, SB3 with our settings {theirs:.1f} s", flush=True
        )
    mine, theirs = map(median, zip(*times, strict=True))
    print(f"medians: {seconds / mine:.1f} x and {theirs / mine:.1f} x sooner")


if __name__ == "__main__":
    main()
