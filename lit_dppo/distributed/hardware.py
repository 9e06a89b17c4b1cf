"""Chooses the ranks' devices and threads, from the `trainer` settings."""

import dataclasses
import os
import subprocess
import sys
from typing import Any, NamedTuple

import torch
from lightning import fabric, pytorch
from lightning.pytorch.accelerators import Accelerator

from lit_dppo.distributed.launch import Launch
from lit_dppo.distributed.world import World
from lit_dppo.errors import SettingError, tell

# Both are update sizes. The GPU's is an estimate: see `make test-gpu`.
_WORTH_THREADS = 4.5e7
_WORTH_A_GPU = 1e8
_KERNEL = "import sys, torch; [torch.ones(1, device=f'cuda:{i}').item() for i in sys.argv[1:]]"


TrainerSettings = dict[str, Any]


class Workload(NamedTuple):
    """What the choice of devices and threads depends on."""

    update_size: float  # multiplications in one forward pass of a minibatch
    simulates_on_gpu: bool
    overlaps: bool  # the workers need cores while the learner works
    simulator_gpu: int | None = None  # its number, if a simulator has been built on one


@dataclasses.dataclass
class Hardware:
    """The ranks, and the devices that they train on."""

    world: World
    accelerator: str | Accelerator
    gpus: list[int] | None = None  # for each rank of this host, as far as this one can tell

    @property
    def options(self) -> dict[str, object]:
        """As Fabric and the Trainer take them."""
        devices = list(dict.fromkeys(self.gpus)) if self.gpus else self.world.devices
        return {"accelerator": self.accelerator, "devices": devices, "num_nodes": self.world.nodes}

    @property
    def gpu(self) -> int | None:
        """The number of this rank's, if it has one."""
        return self.gpus[self.world.local_rank()] if self.gpus else None

    def place(self, strategy: object) -> None:
        """Where each task sees only its own GPU, all are number 0, which Lightning refuses."""
        parallel = fabric.strategies.ParallelStrategy, pytorch.strategies.ParallelStrategy
        if self.gpus and len(set(self.gpus)) < len(self.gpus) and isinstance(strategy, parallel):
            strategy.parallel_devices = [torch.device("cuda", index) for index in self.gpus]


def expected_world_size(settings: TrainerSettings) -> int:
    """Before `choose_hardware` has judged the settings, so that a simulator is built only once."""
    if launch := Launch.find():
        return launch.size
    return max(1, _count(_devices(settings), settings) * settings.get("num_nodes", 1))


def choose_hardware(settings: TrainerSettings, workload: Workload) -> Hardware:
    """The devices that the settings ask for. With `auto`, GPUs only where they would be quicker."""
    devices = _devices(settings)
    accelerator = settings.get("accelerator", "auto")
    accelerator = "cuda" if accelerator == "gpu" else accelerator
    if (nodes := settings.get("num_nodes", 1)) < 1:
        raise SettingError("trainer.num_nodes", f"must be at least 1; got {nodes}")
    count = _count(devices, settings)
    world = World.of_launcher(at) if (at := Launch.find()) else World.of_settings(count, nodes)
    listed = devices if isinstance(devices, list) else None
    if listed and accelerator not in ("auto", "cuda"):
        if accelerator == "mps" and listed == [0]:
            return Hardware(world, accelerator)
        problem = f"is a list of GPUs, {listed}, but trainer.accelerator is {accelerator}"
        raise SettingError("trainer.devices", f"{problem}. Give a count.")
    if listed and len(listed) != world.devices:
        problem = f"lists {len(listed)} GPUs, but the launcher started {world.devices} ranks here"
        raise SettingError("trainer.devices", problem)
    is_asked = accelerator == "cuda" or bool(listed)
    is_wanted = accelerator == "auto" and (devices == -1 or _gains_from_gpus(workload, world))
    if not (is_asked or is_wanted):
        return Hardware(world, "cpu" if accelerator == "auto" else accelerator)

    is_free = not listed and world.world_size() == 1
    beside_simulator = [workload.simulator_gpu] if is_free and workload.simulator_gpu else None
    gpus, obstacle = _find_gpus(world, listed or beside_simulator)
    if obstacle and is_asked:
        key, value = ("devices", listed) if listed else ("accelerator", accelerator)
        raise SettingError(f"trainer.{key}", f"is {value}, but {obstacle}")
    if obstacle and torch.cuda.device_count() and world.local_rank() == 0:
        tell(f"Training on the CPU, because {obstacle}.")
    if obstacle and devices == -1 and not world.launched:
        world = World.of_settings(1, nodes)
    return Hardware(world, "cpu") if obstacle else Hardware(world, "cuda", gpus)


def learner_threads(workload: Workload, world: World) -> int:
    """torch's threads on each rank. Small updates are quickest on one."""
    if "OMP_NUM_THREADS" in os.environ:
        return torch.get_num_threads()
    if workload.update_size < _WORTH_THREADS:
        return 1
    cores = world.cores // world.devices
    return max(1, min(8, cores // 2 if workload.overlaps else cores))


def _devices(settings: TrainerSettings) -> int | list[int]:
    """A count, -1 for every GPU, or a list of GPUs, which as text has a comma."""
    given = devices = settings.get("devices", "auto")
    if devices in ("auto", None):
        return 1
    if isinstance(devices, str):
        parts = [part.strip() for part in devices.strip("[] ").split(",") if part.strip()]
        numbers = [int(part) for part in parts if part.removeprefix("-").isdecimal()]
        is_list = "," in devices or "[" in devices
        devices = [] if len(numbers) < len(parts) else numbers if is_list else sum(numbers)
    if isinstance(devices, list | tuple):
        if devices and min(devices) >= 0 and len(set(devices)) == len(devices):
            return list(devices)
    elif devices == -1 or 1 <= devices <= 1024:
        return devices
    wanted = "a count from 1 to 1024, or a list of different GPUs such as 2,3"
    raise SettingError("trainer.devices", f"must be {wanted}; got {given!r}")


def _count(devices: int | list[int], settings: TrainerSettings) -> int:
    if devices == -1:
        return 1 if settings.get("accelerator") == "cpu" else max(1, torch.cuda.device_count())
    return len(devices) if isinstance(devices, list) else devices


def _gains_from_gpus(workload: Workload, world: World) -> bool:
    is_large = workload.update_size >= _WORTH_A_GPU
    return workload.simulates_on_gpu or world.world_size() > 1 or is_large


def _find_gpus(world: World, listed: list[int] | None) -> tuple[list[int], str | None]:
    """Those for the ranks of this host, and what stands in the way of any rank's."""
    visible = torch.cuda.device_count()
    sees_only_its_own = world.launched and visible == 1  # or one that all share, as found below
    gpus = listed or ([0] * world.devices if sees_only_its_own else list(range(world.devices)))
    own = gpus[world.local_rank()]
    identity = None
    if max(gpus) >= visible:
        obstacle = f"torch finds {visible or 'no'} {'GPUs' if visible > 1 else 'GPU'}"
        obstacle += f", and number {max(gpus)} is needed" if visible else ""
    elif not (obstacle := _kernel_failure([own] if world.launched else gpus)) and world.launched:
        identity = str(torch.cuda.get_device_properties(own).uuid)
    obstacles, identities = zip(*world.gather((obstacle, identity)), strict=True)
    if any(obstacles):
        return gpus, next(filter(None, obstacles))
    return gpus, "two ranks would share a GPU" if len(set(identities)) < len(identities) else None


def _kernel_failure(gpus: list[int]) -> str:
    """torch also counts GPUs that it has no kernels for, and those that are taken."""
    cause = ""
    if len(gpus) > 1:  # in another process, or this one would keep memory on the others' GPUs
        command = [sys.executable, "-P", "-c", _KERNEL, *map(str, gpus)]
        if (trial := subprocess.run(command, capture_output=True, text=True)).returncode:
            cause = next((x for x in trial.stderr.splitlines()[::-1] if "Error" in x), "a crash")
    else:
        try:
            torch.ones(1, device=f"cuda:{gpus[0]}").item()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return cause and f"a trial on GPU {', '.join(map(str, gpus))} ended in {cause}"
