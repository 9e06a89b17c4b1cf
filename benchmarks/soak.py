"""Kills a random worker, rank or whole run again and again, resuming as needed.

It passes if the run finishes, every checkpoint opens after every kill, and no process,
shared-memory segment or partial file is left.
"""

import argparse
import collections
import json
import os
import random
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from harness import COMMAND

import lit_dppo

START = "--env Hopper-v5 --devices 2 --workers 4 --steps 1e9 --eval-every 20000"


class Soak:
    def __init__(self, folder: Path) -> None:
        self.folder, self.mark = folder, uuid.uuid4().hex

    def launch(self, driver: str, flags: str = "") -> subprocess.Popen[bytes]:
        begun = (self.folder / "config.yaml").exists()
        where = ["--resume", self.folder] if begun else [*START.split(), "--out", self.folder]
        self.launched = time.time()
        environment = os.environ | {"SOAK_MARK": self.mark}
        with self.folder.with_suffix(".log").open("a") as log:
            command = [COMMAND, driver, *where, *flags.split()]
            return subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def own_processes(self, module: str = "") -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("SOAK_MARK") == self.mark
            and module in " ".join(process.info["cmdline"])
        ]

    def wait_for_training(self, trainer: subprocess.Popen[bytes]) -> None:
        last = self.folder / "checkpoints" / "last.ckpt"
        while not (last.exists() and last.stat().st_mtime > self.launched):
            self.require(trainer.poll() is None, "the run ended by itself")
            time.sleep(0.1)

    def check_aftermath(self, trainer: subprocess.Popen[bytes]) -> None:
        trainer.wait(120)
        psutil.wait_procs(self.own_processes(), timeout=10)
        self.require(not self.own_processes(), "a process was left behind")

    def open_checkpoints(self) -> None:
        for path in self.folder.glob("checkpoints/*.ckpt"):
            lit_dppo.load(path)

    def summary(self) -> dict:
        return json.loads((self.folder / "summary.json").read_text())

    def require(self, condition: bool, failure: str) -> None:
        if not condition:
            log = self.folder.with_suffix(".log").read_text().splitlines()
            raise SystemExit("\n".join([*log[-15:], f"FAILED: {failure}"]))


def soak(run: Soak, kills: int, chance: random.Random) -> None:
    segments, counts = set(os.listdir("/dev/shm")), collections.Counter[str]()
    trainer = run.launch("run")
    for _ in range(kills):
        run.wait_for_training(trainer)
        time.sleep(chance.uniform(0.5, 2))
        run.require(trainer.poll() is None, "the run ended by itself")
        [victim] = chance.choices(["worker", "rank", "run"], weights=[3, 1, 1])
        counts[victim] += 1
        if victim == "worker":
            chance.choice(run.own_processes("process_main")).kill()
        else:
            (trainer if victim == "run" else run.own_processes("cli.rank")[0]).kill()
            run.check_aftermath(trainer)
            trainer = run.launch(chance.choice(["run", "fit"]))
        run.open_checkpoints()

    run.wait_for_training(trainer)
    trainer.terminate()
    run.check_aftermath(trainer)
    trainer = run.launch("run", f"--steps {run.summary()['env_steps'] + 20_000}")
    run.check_aftermath(trainer)
    run.open_checkpoints()
    run.require(
        trainer.returncode == 0 and run.summary()["status"] == "finished", "it did not finish"
    )
    run.require(set(os.listdir("/dev/shm")) <= segments, "shared memory was left behind")
    run.require(not list(run.folder.glob("**/*.partial")), "a partial file was left behind")
    print(f"Passed: finished at step {run.summary()['env_steps']:,} after kills of {dict(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = Soak(Path(scratch, "run"))
        try:
            soak(run, args.kills, random.Random(args.seed))
        finally:
            for process in run.own_processes():
                process.kill()


if __name__ == "__main__":
    main()
