"""What the benchmarks share: running us and the peer as whole commands, and reporting."""

import json
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lit_dppo.analysis.curves import read_scalars

HERE = Path(__file__).parent
RESULTS = HERE / "results"
COMMAND = str(Path(sys.executable).with_name("lit-dppo"))
SEEDS = [401, 402, 403]  # never use these for tuning
NO_RECIPE = f"--config {os.devnull}"
# PPO as the peers have it: small networks, Adam, and nothing that adapts.
PLAIN_PPO = (
    f"{NO_RECIPE} --model.hidden_sizes [64,64] --model.activation tanh --model.optimizer adam "
    "--model.lr 1e-3 --model.epochs 5 --model.gae_lambda 0.95 --model.entropy_weight 0 "
    "--model.bounds_weight 0 --model.gamma 0.99 --model.log_std_init -0.5 "
    "--data.num_envs 16 --data.rollout_steps 128 --data.stagger_episodes false"
)
_PATHS = filter(None, [str(HERE), os.environ.get("PYTHONPATH")])
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(_PATHS)}


def output_of(*command: Any, **variables: str) -> str:
    environment = ENVIRONMENT | variables
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def ours(
    flags: str, out: Path | None = None, driver: str = "run", **variables: str
) -> dict[str, Any]:
    """The run's summary, with its logged `scalars` and `wall`, which includes start-up."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, started = out or Path(scratch), time.perf_counter()
        output_of(COMMAND, driver, *shlex.split(flags), "--out", folder, **variables)
        extra = {"wall": time.perf_counter() - started, "scalars": read_scalars(folder)}
        return json.loads((folder / "summary.json").read_text()) | extra


def peer(flags: str, **settings: Any) -> dict[str, Any]:
    started = time.perf_counter()
    arguments = [*shlex.split(flags), "--settings", json.dumps(settings)]
    result = json.loads(output_of(sys.executable, HERE / "sb3_peer.py", *arguments))
    return result | {"wall": time.perf_counter() - started}


def returns(run: Path, episodes: int) -> list[float]:
    """On seeds that neither training nor its evaluations used."""
    printed = output_of(COMMAND, "evaluate", run, "--json", "--episodes", episodes)
    return json.loads(printed)["returns"]


def in_turn(
    rounds: int, contenders: dict[str, Callable[[], dict[str, Any]]], peers: int = 1
) -> dict[str, float]:
    """Prints median speeds, as ratios to the best of the first `peers`. Turns spread the noise."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            speeds[name].append(contender()["steps_per_second"])
    medians = {name: statistics.median(values) for name, values in speeds.items()}
    base = max(list(medians.values())[:peers])
    for name, values in speeds.items():
        median, each = medians[name], ", ".join(f"{value:,.0f}" for value in values)
        print(f"  {name:<28}{median:>9,.0f} steps/s {median / base:6.2f} x   ({each})", flush=True)
    return medians


def compare_with_commit(commit: str, rounds: int, contenders: dict[str, partial]) -> None:
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        paths = os.pathsep.join([tree, str(HERE)])
        for name, contender in contenders.items():
            in_turn(rounds, {commit: partial(contender, PYTHONPATH=paths), name: contender})


def print_machine() -> None:
    (processor, *_) = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["?"]
    print(f"{os.cpu_count()} cores, {processor}, Python {platform.python_version()}")
