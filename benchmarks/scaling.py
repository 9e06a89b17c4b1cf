"""Throughput from 1 to 32 workers, each with one environment that sleeps 10 ms a step."""

import argparse

from harness import PLAIN_PPO, ours, print_machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--ray", help="put the workers on Ray: local, or an address")
    args = parser.parse_args()
    print_machine()
    per_worker = None
    for workers in args.workers:
        flags = f"--env sleeping_env:Sleeping --workers {workers}"
        flags += f" --steps {workers * 128 * 5} --eval-every 0 {PLAIN_PPO}"
        flags += f" --data.num_envs {workers} --data.overlap false"
        flags += f" --ray {args.ray}" if args.ray else ""
        speed = ours(flags)["steps_per_second"]
        per_worker = per_worker or speed / workers
        share = speed / workers / per_worker
        print(f"{workers:>3} workers {speed:>7,.0f} steps/s {share:5.0%} of linear")


if __name__ == "__main__":
    main()
