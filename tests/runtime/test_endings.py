"""Signals, kills, full disks and folders. `finish` also checks that no process is left."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import TINY, TINY_FLAGS, Process, checkpoint, command, summary, train, wait_until

pytestmark = pytest.mark.slow

SLOW = f"--env extra_envs:Slow --steps 1e9 {TINY_FLAGS} --out run"


def training(line):
    process = Process(line)
    wait_until(lambda: Path("run/checkpoints/last.ckpt").exists() or process.popen.poll())
    return process


@pytest.mark.parametrize(
    ("line", "target", "number"),
    [
        ("run", "first rank", signal.SIGINT),
        ("fit", "everyone", signal.SIGTERM),
        ("fit --devices 2", "second rank", signal.SIGTERM),
        ("run --devices 2", "second rank", signal.SIGINT),
    ],
)
def test_a_signal_saves_and_stops(line, target, number):
    process = training(f"{line} {SLOW}")
    ranks, workers = process.running("cli.rank"), process.running("process_main")
    targets = {
        "first rank": [process.popen],
        "second rank": ranks,
        "everyone": [process.popen, *workers],
    }
    for victim in targets[target]:
        victim.send_signal(number)
    assert "Traceback" not in process.finish(128 + number)
    result = summary("run")
    assert (result["status"], result["worker_restarts"]) == ("interrupted", 0)
    assert checkpoint("run")["progress"]["env_steps"] == result["env_steps"] > 64


@pytest.mark.parametrize("line", ["fit", "run --devices 2"])
def test_a_second_ctrl_c_does_not_wait_for_the_iteration(line):
    process = Process(f"{line} {SLOW} --env-kwargs '{{\"seconds\": 100}}' --workers 2")
    wait_until(lambda: len(process.running("600")) == 2)  # both workers are inside a step
    process.popen.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        process.popen.wait(1)
    process.popen.send_signal(signal.SIGINT)
    process.popen.wait(60)  # the step alone would take longer
    process.finish(130)
    assert summary("run")["status"] == "interrupted"


def test_sigkill_leaves_nothing_and_the_folder_is_locked_only_until_then(cli):
    segments = set(os.listdir("/dev/shm"))
    process = training(f"run --devices 2 {SLOW}")
    for worker in process.running("process_main"):
        mapped = " ".join(region.path for region in worker.memory_maps())
        assert "memfd:lit_dppo" in mapped and "torch" not in mapped
    assert "another run is writing" in cli("run --resume run", status=2).err
    process.popen.kill()
    process.finish(-signal.SIGKILL)
    assert set(os.listdir("/dev/shm")) <= segments
    assert "already holds a run" in cli(f"run {SLOW}", status=2).err


def test_a_killed_worker_is_replaced_and_a_killed_rank_ends_the_run():
    process = training(f"fit --devices 2 {SLOW}")
    process.running("process_main")[-1].kill()
    wait_until(lambda: summary("run")["worker_restarts"] == 1)
    process.running("cli.rank")[0].kill()
    printed = process.finish(1)
    assert "was killed by SIGKILL. Replacing it." in printed
    assert printed.endswith("error: rank 1 was killed by SIGKILL\n")
    assert summary("run")["status"] == "failed"


def test_an_environment_that_keeps_failing_ends_the_run_with_its_own_error():
    printed = command("run --env probe_envs:Faulty-v0 --out run", status=1)
    assert "the simulator lost its licence" in printed.splitlines()[-1]
    assert "Traceback" not in printed


def test_a_full_disk_leaves_the_previous_checkpoint_whole(cli):
    run = train("Pendulum-v1", 64, data=TINY)
    before = (run / "checkpoints" / "last.ckpt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        printed = cli(f"run --resume {run} --steps 640", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in printed.err
    assert (run / "checkpoints" / "last.ckpt").read_bytes() == before
    assert "not exact" not in cli(f"run --resume {run}").err
