"""Real ranks, started with the variables that SLURM and other launchers set."""

import signal

import psutil
import pytest
import torch
from forked import Forked, finish_all, launch_two_ranks
from helpers import TINY_FLAGS, command, summary, wait_until
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from lit_dppo.distributed.hardware import Hardware
from lit_dppo.distributed.launcher import other_ranks
from lit_dppo.distributed.world import World
from lit_dppo.errors import RunError

LINE = f"--env extra_envs:Drifting-v0 --steps 64 {TINY_FLAGS} --trainer.accelerator cpu --out run"
WATCHED = f"{LINE} --trainer.callbacks+=extra_models.Whereabouts"
JOB = {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "2", "SLURM_NODELIST": "node[3-4]"}


def places(count):
    return [torch.load(f"place{rank}.pt") for rank in range(count)]


def srun(nodes, line, setup=""):
    """As `srun -n`, which sets no count per node."""
    step = JOB | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": str(len(nodes))}
    step |= {"SLURM_STEP_NODELIST": "node3", "MASTER_PORT": str(find_free_network_port())}
    tasks = []
    for rank, node in enumerate(nodes):
        tasks.append(Forked(line, setup, **step, SLURM_PROCID=str(rank), SLURM_NODEID=str(node)))
    finish_all(tasks)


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
    take_a_terminal = "os.setsid(); os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)"
    step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PTY_PORT": "1"}
    Forked(f"run {LINE} --workers 0", take_a_terminal, **JOB, **step, SLURM_PROCID="0").finish()
    assert summary("run")["world_size"] == 1


@pytest.mark.slow
def test_srun_may_spread_its_tasks_unevenly():
    srun([0, 1, 0], f"fit {WATCHED} --workers 0")
    assert [place[:2] for place in places(3)] == [[0, 0], [0, 1], [1, 0]]


@pytest.mark.slow
def test_bound_ranks_use_all_their_cores():
    """Each task believes that it has one core of its own, and one that both share."""
    setup = "os.sched_getaffinity = lambda _: {100 + int(os.environ['SLURM_PROCID']), 0}\n"
    setup += "from lit_dppo.distributed import machine; machine._limits = lambda *_: []"
    srun([0, 0], f"run {WATCHED}", setup)
    assert places(2) == [[0, 0, 1], [1, 0, 2]]


@pytest.mark.slow
def test_a_launcher_need_not_say_how_many_ranks_share_a_host():
    setup = "import socket; socket.gethostname = lambda: 'pod' + os.environ['RANK']"
    finish_all(launch_two_ranks(f"run {WATCHED} --workers 0", setup))
    assert [place[:2] for place in places(2)] == [[0, 0], [0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_rank_that_waits_for_the_others_hears_signals(number):
    port = find_free_network_port()
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    process = Forked(f"run {LINE}", **meeting, RANK="0")
    sockets = psutil.Process(process.popen.pid).net_connections
    wait_until(lambda: any(each.laddr.port == port for each in sockets()))
    process.popen.send_signal(number)
    process.finish(-number)


@pytest.mark.long
def test_a_failing_rank_gives_its_error_and_does_not_wait_for_the_group_to_close():
    line = f"run {LINE} --workers 0 --steps 256 --devices 2 --model extra_models.NcclLikePPO"
    assert "a planted fault" in command(line, status=1)
    assert summary("run")["status"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["run", "fit"])
def test_only_the_rank_that_waits_for_a_failed_one_speaks_of_lost_contact(driver):
    line = f"{driver} {LINE} --workers 0 --trainer.callbacks+=rank_callbacks.Failing"
    waiting, failing = launch_two_ranks(line)
    assert failing.finish(1).endswith("RuntimeError: a planted fault that mentions gloo\n")
    assert waiting.finish(1).endswith("error: lost contact with another rank\n")
    assert "Traceback" not in waiting.output


@pytest.mark.slow
def test_ranks_that_cannot_connect_give_the_cause():
    ranks = launch_two_ranks(f"run {LINE} --workers 0", GLOO_SOCKET_IFNAME="nowhere0")
    printed = finish_all(ranks, 1)
    assert "rank 1 cannot connect to the others" in printed and "nowhere0" in printed
    assert "Traceback" not in printed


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


@pytest.mark.long
def test_a_script_trains_twice_where_ranks_meet_over_tcp():
    script = """if True:
        import types, lit_dppo.distributed.launcher as launcher, lit_dppo
        launcher.sys = types.SimpleNamespace(platform="darwin", exception=sys.exception)
        for out in "ab":
            data = {"num_envs": 2, "rollout_steps": 8}
            lit_dppo.train("Pendulum-v1", steps=16, data=data, devices=2, workers=0, out=out)
        sys.exit()
    """
    Forked(setup=script).finish()
    assert summary("b")["world_size"] == 2
