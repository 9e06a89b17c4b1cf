"""Signals, kills, full disks and folders. `finish` also checks that no process is left."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from forked import Forked, finish_all, launch_two_ranks
from helpers import TINY, TINY_FLAGS, checkpoint, summary, train, wait_until

pytestmark = pytest.mark.slow

SLOW = f"--env extra_envs:Slow --steps 1e9 {TINY_FLAGS} --workers 2 --out run"


def has_saved(process):
    return Path("run/checkpoints/last.ckpt").exists() or process.popen.poll()


def training(line):
    process = Forked(line)
    wait_until(lambda: has_saved(process))
    return process


def assert_saved_and_stopped(processes, number):
    assert "Traceback" not in finish_all(processes, 128 + number)
    result = summary("run")
    assert (result["status"], result["worker_restarts"]) == ("interrupted", 0)
    assert checkpoint("run")["progress"]["env_steps"] == result["env_steps"] > 64


def test_ctrl_c_saves_and_stops():
    process = training(f"run {SLOW}")
    process.popen.send_signal(signal.SIGINT)
    assert_saved_and_stopped([process], signal.SIGINT)


def test_so_does_sigterm_to_the_learner_and_every_worker():
    process = training(f"fit {SLOW}")
    first, second = process.running("process_main")
    for victim in (process.popen, first, second):
        victim.send_signal(signal.SIGTERM)
    assert_saved_and_stopped([process], signal.SIGTERM)


def test_so_does_sigterm_to_a_rank_that_we_started():
    process = training(f"fit --devices 2 {SLOW}")
    [second] = process.running("cli.rank")
    second.send_signal(signal.SIGTERM)
    assert_saved_and_stopped([process], signal.SIGTERM)


def test_so_does_ctrl_c_to_a_launchers_second_rank():
    first, second = launch_two_ranks(f"run {SLOW}")
    wait_until(lambda: has_saved(first))
    second.popen.send_signal(signal.SIGINT)
    assert_saved_and_stopped([first, second], signal.SIGINT)


@pytest.mark.parametrize("line", ["fit", "run --devices 2"])
def test_a_second_ctrl_c_does_not_wait_for_the_iteration(line):
    process = Forked(f"{line} {SLOW} --env-kwargs '{{\"seconds\": 100}}'")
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
    workers = process.running("process_main")
    assert len(workers) == 2
    for worker in workers:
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
    printed = Forked("run --env probe_envs:Faulty-v0 --workers 1 --out run").finish(1)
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
