"""Real Ray, and DDP across two hosts."""

import contextlib
import secrets
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
from helpers import (
    BIN,
    COMMAND,
    ROOT,
    TINY_FLAGS,
    Process,
    assert_same_result,
    command,
    summary,
    wait_until,
)
from networks_of_hosts import hosts

pytestmark = pytest.mark.slow

FIXTURES = ROOT / "tests" / "fixtures"


def test_the_ray_pool_and_the_store():
    with hosts(1) as [host]:
        command(f"{FIXTURES / 'ray_checks.py'}", program=[*host.enter, BIN / "python"])
    assert Path("passed").exists()


def test_a_private_ray_takes_a_scripts_environment_on_two_ranks_and_sends_nothing_out():
    with hosts(1) as [host]:
        line = f"{FIXTURES / 'users_script.py'} \"ray='local'\" devices=2"
        printed = command(line, program=[*host.enter, BIN / "python"])
        assert host.attempts_to_leave() == 0
    assert summary("run")["return_mean"] == 3 * 7 * 2
    assert "warn" not in printed.lower()


def test_a_private_ray_dies_with_a_killed_run():
    with hosts(1) as [host]:
        line = f"fit --env Pendulum-v1 {TINY_FLAGS} --ray local --out run"
        process = Process(line, program=[*host.enter, COMMAND])
        wait_until(lambda: Path("run/checkpoints/last.ckpt").exists() or process.popen.poll())
        assert process.running("raylet")
        process.popen.kill()
        process.finish(-signal.SIGKILL)


def test_an_address_with_no_ray_is_refused():
    with hosts(1) as [host]:
        line = "run --env Pendulum-v1 --ray 127.0.0.1:6379 --out run"
        assert "where no Ray answers" in command(line, status=2, program=[*host.enter, COMMAND])
    assert not Path("run").exists()


@pytest.mark.parametrize("driver", ["run", "fit"])
def test_ddp_across_two_hosts(driver, cli):
    """`run` goes through torchrun, and `fit` through `num_nodes`."""
    line = f"{driver} --env extra_envs:Drifting-v0 --steps 256 {TINY_FLAGS} --workers 2"
    line += " --model.optimizer adam"  # SOAP magnifies rounding
    cli(f"{line} --out alone")
    with hosts(2) as both:
        processes = []
        for rank, host in enumerate(both):
            meeting = {
                "MASTER_ADDR": both[0].address,
                "MASTER_PORT": "29400",
                "NODE_RANK": str(rank),
            }
            launcher, flags = [], "--trainer.num_nodes 2"
            if driver == "run":
                place = [f"--node-rank={rank}", f"--master-addr={both[0].address}"]
                launcher, flags, meeting = (
                    [BIN / "torchrun", "--nnodes=2", *place, "--no-python"],
                    "",
                    {},
                )
            program = [*host.enter, *launcher, COMMAND]
            processes.append(
                Process(f"{line} {flags} --out run", program, GLOO_SOCKET_IFNAME="link0", **meeting)
            )
        for process in processes:
            process.finish()
    assert summary("run")["world_size"] == 2
    assert_same_result("alone", "run", tolerance=2e-4)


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

        nodes, address = [], f"{head.address}:6379"
        try:
            node(
                head,
                f"--head --include-dashboard=false --disable-usage-stats --temp-dir={temporary}",
            )
            node(helper, f"--address={address}")
            line = f"run --env own/mine.py:Mine --steps 1280 {TINY_FLAGS} --ray {address} --out run"
            trainer = Process(line, [*head.enter, COMMAND])
            wait_until(lambda: Path("run/checkpoints/last.ckpt").exists() or trainer.popen.poll())
            assert nodes[1].running("process_main"), trainer.output
            kill(nodes[1])
            assert "was lost with its Ray actor or node" in trainer.finish()
        finally:
            for process in nodes:
                kill(process)
    result = summary("run")
    assert (result["status"], result["env_steps"]) == ("finished", 1280)
    assert result["worker_restarts"] >= 1
