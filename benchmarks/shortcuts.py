"""What each shortcut saves by itself: a run that it matters to, without it and with it."""

import argparse
from functools import partial

from harness import PLAIN_PPO, in_turn, ours, print_machine

PLAIN = f"{PLAIN_PPO} --data.overlap false"
SMALL_UPDATES = f"--env InvertedPendulum-v5 {PLAIN} --model.minibatch_size 64 --steps 61440"
LARGE_UPDATES = "--data.num_envs 64 --model.minibatch_size 2048 --model.epochs 20"
RUNS = {
    "numpy_actor": f"--env HalfCheetah-v5 {PLAIN} --steps 102400",
    "direct_gradients": SMALL_UPDATES,
    "lean_adam": SMALL_UPDATES,
    "amd_kernels": f"--env InvertedPendulum-v5 {PLAIN} {LARGE_UPDATES} --steps 81920",
    "profiler_off": f"--env Hopper-v5 {PLAIN} --data.overlap true --steps 102400",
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
