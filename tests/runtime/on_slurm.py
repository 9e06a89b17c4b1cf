"""The manual's batch script on a real one-node Slurm, with only loopback. See `make test-slurm`."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from helpers import BIN, ROOT, Process, checkpoint, summary, wait_until
from networks_of_hosts import hosts

CONFIG = """
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
LaunchParameters=use_interactive_step
SchedulerParameters=sched_interval=2,batch_sched_delay=0
MailProg=/bin/true
NodeName={node} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
"""
SHORT = "--env Pendulum-v1 --steps 4096 --eval-every 0"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Runs a shell command that may use the cluster, and gives what it printed."""
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # for short paths
        stack.enter_context(contextlib.chdir(home))
        [host] = stack.enter_context(hosts(1))
        # Without an address that is not 127.0.0.1, the resolver refuses IPv4 to Slurm.
        host.run("ip address add 10.77.0.1/32 dev lo")
        node = socket.gethostname().partition(".")[0]
        Path("slurm.conf").write_text(CONFIG.format(node=node, home=home))
        Path("munge.key").write_bytes(os.urandom(128))
        variables = {"SLURM_CONF": f"{home}/slurm.conf", "PATH": f"{BIN}:{os.environ['PATH']}"}
        files = f"--key-file={home}/munge.key --socket={home}/munge.socket"
        files += f" --pid-file={home}/munge.pid --seed-file={home}/munge.seed"
        for line in (f"munged --foreground --force {files}", "slurmctld -D", "slurmd -D"):
            stack.callback(_end, Process(line, host.enter, **variables))
            wait_until(Path("munge.socket").exists)

        def run(line):
            command, environment = [*host.enter, "bash", "-c", line], os.environ | variables
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            return done.stdout + done.stderr

        wait_until(lambda: "idle" in run("sinfo"))
        yield run


def _end(daemon):
    for process in daemon.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def test_srun_starts_a_rank_for_each_task(slurm):
    print(slurm(f"srun -n 2 lit-dppo run {SHORT} --out run"))
    assert (summary("run")["world_size"], summary("run")["status"]) == (2, "finished")


@pytest.mark.parametrize("shell", ["salloc -n 2", "srun -n 2 --pty bash"])
def test_a_command_in_an_interactive_shell_runs_alone(shell, slurm):
    Path("typed").write_text(f"lit-dppo run {SHORT} --out run; exit\n")
    terminal = f"python -c 'import pty, sys; pty.spawn(sys.argv[1:])' {shell} < typed"
    print(slurm(terminal))
    assert (summary("run")["world_size"], summary("run")["status"]) == (1, "finished")


@pytest.mark.timeout(900)
def test_the_manuals_script_goes_on_after_its_time_limit(slurm):
    page = (ROOT / "docs" / "scaling.md").read_text()
    script = re.search(r"```bash\n(#!/bin/bash\n#SBATCH.*?)```", page, re.DOTALL)[1]
    Path("train.sh").write_text(script)
    # The flags shrink its request to this machine.
    size = "--nodes=1 --ntasks-per-node=2 --cpus-per-task=1 --time=4"
    job = slurm(f"sbatch --parsable {size} --output=job.log train.sh").strip()
    log = Path("job.log")
    wait_until(lambda: log.exists() and "from step" in log.read_text(), seconds=600)
    assert "Restarts=1" in slurm(f"scontrol show job {job}")
    stopped = re.search(r"Interrupted after ([\d,]+) steps", log.read_text())[1]
    assert f"(mujoco back end, 2 x cpu) from step {stopped}" in log.read_text()
    steps = int(stopped.replace(",", ""))
    wait_until(lambda: checkpoint("run")["progress"]["env_steps"] > steps)
    slurm(f"scancel {job}")
    wait_until(lambda: not slurm("squeue --noheader").strip())  # and it is not requeued
    print(log.read_text())
    assert summary("run")["status"] == "interrupted"
