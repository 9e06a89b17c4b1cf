"""Real ranks, started with the variables that SLURM and other launchers set."""

import signal
import sys

import psutil
import pytest
import torch
from helpers import COMMAND, TINY_FLAGS, Process, command, summary, wait_until
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from lit_dppo.distributed.hardware import Hardware
from lit_dppo.distributed.launcher import other_ranks
from lit_dppo.distributed.world import World
from lit_dppo.errors import RunError

LINE = f"--env extra_envs:Drifting-v0 --steps 256 {TINY_FLAGS} --trainer.accelerator cpu --out run"
WATCHED = f"{LINE} --trainer.callbacks+=extra_models.Whereabouts"
JOB = {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "2", "SLURM_NODELIST": "node[3-4]"}


def places(count):
    return [torch.load(f"place{rank}.pt") for rank in range(count)]


def srun(nodes, line, prefixes=None):
    """As `srun -n`, which sets no count per node."""
    step = JOB | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": str(len(nodes))}
    step |= {"SLURM_STEP_NODELIST": "node3", "MASTER_PORT": str(find_free_network_port())}
    return [
        Process(line, [*prefix, COMMAND], **step, SLURM_PROCID=str(rank), SLURM_NODEID=str(node))
        for rank, (node, prefix) in enumerate(
            zip(nodes, prefixes or [[]] * len(nodes), strict=True)
        )
    ]


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"SLURM_STEP_ID": "4294967290", "SLURM_STEP_NUM_TASKS": "1"},
        {"SLURM_STEP_ID": "0", "SLURM_JOB_NAME": "interactive"},
    ],
    ids=["a batch script", "salloc's shell", "a shell by its name"],
)
def test_one_process_in_a_job_of_two_tasks_trains_alone(variables, cli, monkeypatch):
    for name, value in (JOB | {"SLURM_PROCID": "0"} | variables).items():
        monkeypatch.setenv(name, value)
    cli(f"fit {LINE} --workers 0")
    assert summary("run")["world_size"] == 1


@pytest.mark.slow
def test_a_command_typed_under_srun_pty_trains_alone():
    shell = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", COMMAND]
    step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PTY_PORT": "1"}
    command(f"run {LINE} --workers 0", program=shell, **JOB, **step, SLURM_PROCID="0")
    assert summary("run")["world_size"] == 1


@pytest.mark.slow
def test_srun_may_spread_its_tasks_unevenly():
    for process in srun([0, 1, 0], f"fit {WATCHED} --workers 0"):
        process.finish()
    assert [place[:2] for place in places(3)] == [[0, 0], [0, 1], [1, 0]]


@pytest.mark.slow
def test_bound_ranks_use_all_their_cores():
    """Each task believes that it has one core of its own, and one that both share."""
    script = "import os, sys; from lit_dppo.cli.main import main; "
    script += "os.sched_getaffinity = lambda _: {100 + int(os.environ['SLURM_PROCID']), 0}; "
    script += "import lit_dppo.distributed.machine as machine; machine._limits = lambda *_: []; "
    script += "sys.exit(main(sys.argv[2:]))"
    for process in srun([0, 0], f"run {WATCHED}", [[sys.executable, "-c", script]] * 2):
        process.finish()
    assert places(2) == [[0, 0, 1], [1, 0, 2]]


@pytest.mark.slow
def test_a_launcher_need_not_say_how_many_ranks_share_a_host():
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    script = "import os, socket, sys; from lit_dppo.cli.main import main; "
    script += (
        "socket.gethostname = lambda: 'pod' + os.environ['RANK']; sys.exit(main(sys.argv[1:]))"
    )
    program, line = [sys.executable, "-c", script], f"run {WATCHED} --workers 0"
    pods = [Process(line, program, **meeting, WORLD_SIZE="2", RANK=rank) for rank in "01"]
    for process in pods:
        process.finish()
    assert [place[:2] for place in places(2)] == [[0, 0], [0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_rank_that_waits_for_the_others_hears_signals(number):
    port = find_free_network_port()
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    process = Process(f"run {LINE}", **meeting, RANK="0")
    sockets = psutil.Process(process.popen.pid).net_connections
    wait_until(lambda: any(each.laddr.port == port for each in sockets()))
    process.popen.send_signal(number)
    process.finish(-number)


@pytest.mark.slow
def test_a_failing_rank_gives_its_error_and_does_not_wait_for_the_group_to_close():
    line = f"run {LINE} --workers 0 --devices 2 --model extra_models.NcclLikePPO"
    assert "a planted fault" in command(line, status=1)
    assert summary("run")["status"] == "failed"


def test_a_launchers_only_rank_meets_nobody(cli, monkeypatch):
    for name, value in {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "", "MASTER_PORT": -1}.items():
        monkeypatch.setenv(name, str(value))
    cli(f"run {LINE} --workers 0")
    assert summary("run")["status"] == "finished"


def test_an_error_of_nccl_keeps_its_cause():
    error = torch.distributed.DistBackendError("NCCL error\nLast error: no room in /dev/shm")
    with (
        pytest.raises(RunError, match="no room in"),
        other_ranks(Hardware(World([0]), "cpu"), "", 0),
    ):
        raise error


@pytest.mark.slow
def test_a_script_trains_twice_where_ranks_meet_over_tcp():
    script = """if True:
        import types, lit_dppo.distributed.launcher as launcher, lit_dppo, sys
        launcher.sys = types.SimpleNamespace(platform="darwin", exception=sys.exception)
        for out in "ab":
            data = {"num_envs": 2, "rollout_steps": 8}
            lit_dppo.train("Pendulum-v1", steps=16, data=data, devices=2, workers=0, out=out)
    """
    command("", program=[sys.executable, "-c", script])
    assert summary("b")["world_size"] == 2
