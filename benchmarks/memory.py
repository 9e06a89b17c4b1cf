"""Resident memory and time per step, early and late in a long run and in a wide one."""

import argparse
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness import COMMAND, PLAIN_PPO, print_machine

from lit_dppo.analysis.curves import read_scalars


def watch(flags: str) -> None:
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        command = [COMMAND, "run", *shlex.split(flags), "--out", folder]
        trainer = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while trainer.poll() is None:
            try:
                if Path(folder, "checkpoints", "last.ckpt").exists():
                    largest = max(worker.memory_info().rss for worker in trainer.children())
                    samples.append((trainer.memory_info().rss / 1e6, largest / 1e6))
            except (psutil.Error, ValueError):  # it is closing
                break
            time.sleep(0.5)
        if trainer.wait():
            raise SystemExit(f"{shlex.join(command)} failed")
        speeds = np.array(list(read_scalars(Path(folder))["time/steps_per_second"].values()))
    print(flags)
    fifths = zip(np.array_split(np.array(samples), 5), np.array_split(speeds, 5), strict=True)
    for number, (memory, speed) in enumerate(fifths, start=1):
        learner, worker = memory.max(axis=0)
        step = 1e6 / np.median(speed)
        print(f"  {number}/5: learner {learner:.0f} MB, worker {worker:.0f} MB, {step:.1f} us/step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=float, default=1e7, help="of the long run")
    args = parser.parse_args()
    print_machine()
    task = f"--env HalfCheetah-v5 {PLAIN_PPO} --data.overlap true"
    watch(f"{task} --steps {args.steps:.0f}")
    watch(f"{task} --steps 1e6 --data.num_envs 160")


if __name__ == "__main__":
    main()
