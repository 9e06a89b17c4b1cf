"""The choice of devices, on a machine that only claims to have GPUs."""

import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from forked import Forked
from helpers import TINY_FLAGS
from lightning.fabric.accelerators import cuda

from lit_dppo.distributed import hardware
from lit_dppo.distributed.machine import CpuAffinity, cores_of
from lit_dppo.distributed.world import World
from lit_dppo.runtime.drivers import fabric, options, trainer

PENDULUM = "--env Pendulum-v1 --workers 0"
WIDE = "--model.hidden_sizes [512,512]"
ON_THE_CPU = "--trainer.accelerator cpu"


class Chosen(Exception):
    pass


@pytest.fixture
def device_of(cli, monkeypatch):
    """The device that Lightning would train on, with so many GPUs that work."""

    def stop(driver):
        raise Chosen(str(driver.strategy.root_device))

    def choose(line, gpus):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        with pytest.raises(Chosen) as chosen:
            cli(line)
        return str(chosen.value)

    monkeypatch.setattr(fabric.FabricDriver, "train", stop)
    monkeypatch.setattr(trainer.TrainerDriver, "train", stop)
    monkeypatch.setattr(World, "meet", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(hardware, "_kernel_failure", lambda gpus: "")
    monkeypatch.setattr(cuda, "num_cuda_devices", lambda: torch.cuda.device_count())
    monkeypatch.setattr(
        "lightning.pytorch.accelerators.cuda.num_cuda_devices", cuda.num_cuda_devices
    )
    return choose


@pytest.fixture
def second_of_two_ranks(monkeypatch):
    """The launcher's first rank has the GPU called `first`."""

    def launch(own_gpu):
        def gather(item):
            return [(item[0], "first"), item]

        rendezvous = types.SimpleNamespace(gather=gather)
        world = World([0, 0], rank=1, launched=True, rendezvous=rendezvous)
        monkeypatch.setattr(World, "of_launcher", lambda launch: world)
        properties = types.SimpleNamespace(uuid=own_gpu)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties)

    for name, value in {"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "-", "MASTER_PORT": 1}.items():
        monkeypatch.setenv(name, str(value))
    yield launch
    World([0]).set_global_rank(0)


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ("", "cpu"),
        ("--model TD3", "cpu"),
        (WIDE, "cuda:0"),
        (f"{WIDE} --trainer.accelerator cpu", "cpu"),
        ("--trainer.accelerator gpu", "cuda:0"),
        ("--trainer.devices 1,", "cuda:1"),
        ("--devices [3]", "cuda:3"),
    ],
)
@pytest.mark.parametrize("driver", ["run", "fit"])
def test_the_device_follows_the_networks_and_the_settings(driver, flags, device, device_of):
    assert device_of(f"{driver} {PENDULUM} {flags}", gpus=4) == device


@pytest.mark.parametrize(
    ("flags", "gpus", "own", "device"),
    [
        ("", 4, "second", "cuda:1"),
        ("--devices 2,3", 4, "second", "cuda:3"),
        ("", 1, "second", "cuda:0"),
        ("--trainer.strategy ddp_find_unused_parameters_true", 1, "second", "cuda:0"),
        ("", 1, "first", "cpu"),
    ],
)
@pytest.mark.parametrize("driver", ["run", "fit"])
def test_a_launched_rank_takes_its_own_gpu(
    driver, flags, gpus, own, device, device_of, second_of_two_ranks
):
    second_of_two_ranks(own)
    assert device_of(f"{driver} {PENDULUM} {flags}", gpus) == device


@pytest.mark.parametrize(
    ("flags", "gpus", "device"),
    [("", 4, "cuda:0"), ("", 0, "cpu"), ("--devices 3,", 4, "cuda:3"), (ON_THE_CPU, 4, "cpu")],
)
def test_a_simulator_is_told_the_learners_device(flags, gpus, device, device_of):
    assert device_of(f"run --env managed_envs:on_a_device {flags}", gpus) == device
    assert f"device {device}" in Path("notes.txt").read_text()


def test_each_ranks_simulator_is_told_its_own_gpu(device_of, second_of_two_ranks):
    second_of_two_ranks("second")
    assert device_of("run --env managed_envs:on_a_device --devices 2,3", gpus=4) == "cuda:3"
    assert "device cuda:3" in Path("notes.txt").read_text()


def test_the_learner_joins_a_simulator_that_has_chosen_its_gpu(device_of, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    workload = hardware.Workload(0, simulates_on_gpu=True, overlaps=False, simulator_gpu=2)
    assert hardware.choose_hardware({}, workload).gpus == [2]
    assert hardware.choose_hardware({"devices": [1]}, workload).gpus == [1]


PRECISION = """
import torch
from lit_dppo.distributed.tf32 import using_tf32
matmul = torch.backends.cuda.matmul
{}
before = matmul.fp32_precision
with using_tf32(is_available={}):
    print("reads", torch.get_float32_matmul_precision(), matmul.fp32_precision)
assert matmul.fp32_precision == before and torch.get_float32_matmul_precision()
sys.exit()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chosen", "is_available", "reads"),
    [
        ("", True, "high tf32"),
        ("", False, "highest ieee"),
        ("matmul.fp32_precision = 'tf32'", True, "high tf32"),
        ("matmul.fp32_precision = 'ieee'", True, "highest ieee"),
        ("torch.backends.fp32_precision = 'tf32'", True, "high tf32"),
        ("torch.set_float32_matmul_precision('highest')", True, "highest ieee"),
        ("torch.set_float32_matmul_precision('medium')", True, "medium tf32"),
    ],
)
def test_tf32_is_on_unless_chosen_otherwise_and_lightning_can_read_it(chosen, is_available, reads):
    assert f"reads {reads}" in Forked("", PRECISION.format(chosen, is_available)).finish()


def test_the_list_of_fabric_run_is_honoured(device_of, second_of_two_ranks, monkeypatch):
    second_of_two_ranks("second")
    monkeypatch.setattr(
        options, "_options_of_fabric_run", options._options_of_fabric_run.__wrapped__
    )
    monkeypatch.setitem(os.environ, "LT_DEVICES", "2,3")
    assert device_of(f"run {PENDULUM}", gpus=4) == "cuda:3"


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_that_runs_no_kernel_is_passed_over_or_refused(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    line = f"run {PENDULUM} {WIDE} --steps 1024 --data.rollout_steps 64 --eval-every 0"
    assert "Training on the CPU, because a trial on GPU 0 ended in" in cli(line).err
    assert "is cuda, but a trial on GPU 0 ended" in cli(f"{line} --trainer.accelerator cuda", 2).err
    assert "is [1, 0], but a trial on GPU 1, 0 ended" in cli(f"{line} --devices 1,0", 2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--devices 99,", "trainer.devices is [99], but torch finds"),
        ("--devices 0,1 --trainer.accelerator cpu", "is a list of GPUs, [0, 1], but"),
        ("--devices 1,1", "a list of different GPUs"),
        ("--devices 0,x", "a list of different GPUs"),
        ("--devices many", "must be a count"),
    ],
)
def test_devices_that_cannot_be_had_are_refused(flags, message, cli):
    assert message in cli(f"run {PENDULUM} {TINY_FLAGS} {flags}", status=2).err


def test_cores_are_counted_once_and_within_the_quota():
    bound = [CpuAffinity("a", [0, 1], None), CpuAffinity("a", [2, 3], None)]
    shared = [CpuAffinity("b", [0, 1, 2], None)] * 2
    assert (cores_of(bound), cores_of(shared), cores_of([*bound, *shared])) == (4, 3, 7)
    assert cores_of([CpuAffinity("c", list(range(64)), 5)] * 2) == 5


@pytest.mark.slow
def test_torchs_threads_soon_stop_spinning():
    """OpenMP itself prints the settings that it has taken."""
    environment = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    environment["OMP_DISPLAY_ENV"] = "verbose"
    command = [sys.executable, "-c", "import lit_dppo, torch"]
    printed = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert "GOMP_SPINCOUNT = '1000'" in printed
