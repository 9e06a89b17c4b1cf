"""Wall-clock time on HalfCheetah-v5 to the score that SB3's default PPO has after 1M steps.

For each seed, SB3's defaults go first and set the score. Then come our defaults, and SB3 with our
settings as far as it has them. Both play 10 episodes every 20,480 steps, and stop at the score.
Every time is that of the whole command, from launch to exit.
"""

import argparse
import math
from statistics import median

from harness import SEEDS, ours, peer, print_machine

TASK = "--env HalfCheetah-v5 --steps 1000000"
EVERY = 20_480
OUR_SETTINGS = {
    "n_steps": 64,
    "n_epochs": 3,
    "batch_size": 1024,
    "gamma": 0.99,
    "gae_lambda": 0.88,
    "ent_coef": 0.004,
    "learning_rate": 1.5e-3,
    "linear_schedule": True,
    "max_grad_norm": 1.0,
    "policy_kwargs": {"net_arch": [128, 128], "log_std_init": -1.0},
}


def default_peer_result(seed: int) -> tuple[float, float]:
    run = peer(f"{TASK} --seed {seed} --episodes 10")
    return run["score"], run["wall"]


def our_time(seed: int, bar: float) -> float:
    stop = f"--trainer.callbacks+=stop_at_score.StopAtScore --trainer.callbacks.score={bar}"
    run = ours(f"{TASK} --seed {seed} --eval-every {EVERY} {stop}")
    print(f"  lit-dppo: {run['env_steps']:,} steps, {run['wall']:.1f} s", flush=True)
    return run["wall"] if max(run["scalars"]["eval/return"].values()) >= bar else math.inf


def tuned_peer_time(seed: int, bar: float) -> float:
    flags = f"{TASK} --seed {seed} --num-envs 32 --episodes 10 --every {EVERY} --stop-at {bar}"
    run = peer(flags, **OUR_SETTINGS)
    cost = f"{run['env_steps']:,} steps, {run['wall']:.1f} s"
    print(f"  SB3 with our settings: {cost} ({run['seconds']:.1f} s of training)", flush=True)
    return run["wall"] if run["score"] >= bar else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument(
        "--default-peer",
        nargs=2,
        type=float,
        metavar=("SCORE", "SECONDS"),
        help="an earlier result of SB3's defaults, to save a quarter of an hour per seed",
    )
    args = parser.parse_args()
    print_machine()
    leads = []
    for seed in args.seeds:
        bar, default = args.default_peer or default_peer_result(seed)
        print(f"seed {seed}: SB3's defaults score {bar:,.0f} after {default:.0f} s", flush=True)
        # Each seed has its own score to reach, so times compare only within a seed.
        mine = our_time(seed, bar)
        leads.append((default / mine, tuned_peer_time(seed, bar) / mine))
    over_default, over_tuned = map(median, zip(*leads, strict=True))
    print(f"medians: {over_default:.1f} x and {over_tuned:.1f} x sooner")


if __name__ == "__main__":
    main()
