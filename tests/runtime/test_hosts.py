"""Real Ray, and DDP across two hosts."""

import contextlib
import secrets
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
from forked import finish_all, instead_run
from helpers import (
    BIN,
    COMMAND,
    ROOT,
    TINY_FLAGS,
    Process,
    assert_same_result,
    summary,
    wait_until,
)
from networks_of_hosts import hosts

pytestmark = pytest.mark.slow

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.long
def test_the_ray_pool_and_the_store():
    with hosts(1) as [host]:
        host.fork(setup=instead_run(FIXTURES / "ray_checks.py")).finish()
    assert Path("passed").exists()


def test_a_private_ray_takes_a_scripts_environment_on_two_ranks_and_sends_nothing_out():
    with hosts(1) as [host]:
        script = instead_run(FIXTURES / "users_script.py")
        printed = host.fork("\"ray='local'\" devices=2", script).finish()
        assert host.attempts_to_leave() == 0
    assert summary("run")["return_mean"] == 3 * 7 * 2
    assert "warn" not in printed.lower()


@pytest.mark.long
def test_a_private_ray_dies_with_a_killed_run():
    with hosts(1) as [host]:
        line = f"fit --env Pendulum-v1 {TINY_FLAGS} --workers 1 --ray local --out run"
        process = host.fork(line)
        wait_until(lambda: Path("run/checkpoints/last.ckpt").exists() or process.popen.poll())
        assert process.running("raylet")
        process.popen.kill()
        process.finish(-signal.SIGKILL)


def test_an_address_with_no_ray_is_refused():
    with hosts(1) as [host]:
        line = "run --env Pendulum-v1 --ray 127.0.0.1:6379 --out run"
        assert "where no Ray answers" in host.fork(line).finish(2)
    assert not Path("run").exists()


def through_torchrun(line, host, rank, address):
    torchrun = [BIN / "torchrun", "--nnodes=2", f"--node-rank={rank}", f"--master-addr={address}"]
    program = [*host.enter, *torchrun, "--no-python", COMMAND]
    return Process(line, program, GLOO_SOCKET_IFNAME="link0")


def through_num_nodes(line, host, rank, address):
    variables = {"MASTER_ADDR": address, "MASTER_PORT": "29400", "NODE_RANK": str(rank)}
    return host.fork(f"{line} --trainer.num_nodes 2", GLOO_SOCKET_IFNAME="link0", **variables)


@pytest.mark.parametrize(
    ("driver", "start"), [("run", through_torchrun), ("fit", through_num_nodes)]
)
def test_ddp_across_two_hosts(driver, start, cli):
    line = f"{driver} --env extra_envs:Drifting-v0 --steps 192 {TINY_FLAGS}"
    line += " --model.optimizer adam"  # SOAP magnifies rounding
    cli(f"{line} --workers 0 --out alone")
    line += " --workers 2 --out run"
    with hosts(2) as both:
        finish_all([start(line, host, rank, both[0].address) for rank, host in enumerate(both)])
    assert summary("run")["world_size"] == 2
    assert_same_result("alone", "run", tolerance=2e-4)


@pytest.mark.long
def test_training_finishes_when_a_ray_host_is_killed(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Only the trainer can import this file.
    source = "from extra_envs import Drifting\nimport time\n\nclass Mine(Drifting):\n"
    Path("own").mkdir()
    Path("own/mine.py").write_text(
        source + "    def info(self):\n        time.sleep(0.01)\n        return {}\n"
    )
    with hosts(2) as (head, helper), tempfile.TemporaryDirectory(dir="/tmp") as temporary:

        def node(host, flags):
            sizes = "--num-cpus=1 --num-gpus=0 --object-store-memory=200000000"
            line = f"start --block --node-ip-address={host.address} {sizes} {flags}"
            process = Process(line, [*host.enter, BIN / "ray"], PYTHONPATH="", PYTHONUNBUFFERED="1")
            nodes.append(process)
            wait_until(lambda: "Ray runtime started" in process.output or process.popen.poll())

        def kill(process):
            while family := process.family():
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()

        nodes = []
        address = f"{head.address}:6379"
        try:
            node(
                head,
                f"--head --include-dashboard=false --disable-usage-stats --temp-dir={temporary}",
            )
            node(helper, f"--address={address}")
            line = f"run --env own/mine.py:Mine --steps 640 {TINY_FLAGS} --ray {address} --out run"
            trainer = head.fork(line)
            wait_until(lambda: Path("run/checkpoints/last.ckpt").exists() or trainer.popen.poll())
            assert nodes[1].running("process_main"), trainer.output
            kill(nodes[1])
            assert "was lost with its Ray actor or node" in trainer.finish()
        finally:
            for process in nodes:
                kill(process)
    result = summary("run")
    assert (result["status"], result["env_steps"]) == ("finished", 640)
    assert result["worker_restarts"] >= 1
