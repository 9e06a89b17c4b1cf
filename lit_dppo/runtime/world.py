"""How many ranks there are, which one this is, and on what hardware."""

import dataclasses
import os
from typing import Any

import torch
import torch.distributed as distributed
from lightning.fabric.plugins.environments import ClusterEnvironment, SLURMEnvironment
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.fabric.utilities.rank_zero import rank_zero_only

from lit_dppo.data.machine import usable_cores
from lit_dppo.errors import SettingError
from lit_dppo.runtime.run import Run

# Multiplications in one forward pass of a minibatch. Below the first, updates are mostly
# dispatch, and more threads only slow them. The second is an estimate: CUDA is untested.
_WORTH_THREADS = 3e7
_WORTH_A_GPU = 1e8


@dataclasses.dataclass
class World(ClusterEnvironment):
    """All ranks exist before Lightning sees this, so Lightning starts none itself."""

    devices: int = 1  # ranks per host
    nodes: int = 1
    rank: int = 0
    address: str = "127.0.0.1"
    port: int = 0
    meeting_file: str = ""  # in place of the address and port, on one Linux host
    launched: bool = False  # by torchrun, `fabric run` or SLURM

    @classmethod
    def of_launcher(cls) -> "World | None":
        variables = os.environ
        if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= variables.keys():
            size = int(variables["WORLD_SIZE"])
            devices = int(variables.get("LOCAL_WORLD_SIZE", size))
            meeting = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
            return cls(devices, size // devices, int(variables["RANK"]), *meeting, launched=True)
        # Only a step that srun started has SLURM_STEP_ID; the batch script itself is one process.
        if "SLURM_STEP_ID" in variables and int(variables.get("SLURM_NTASKS", 1)) > 1:
            slurm, nodes = SLURMEnvironment(), int(variables.get("SLURM_NNODES", 1))
            meeting = slurm.main_address, slurm.main_port
            return cls(
                slurm.world_size() // nodes, nodes, slurm.global_rank(), *meeting, launched=True
            )
        return None

    @classmethod
    def of_settings(cls, devices: int, nodes: int) -> "World":
        if nodes == 1:
            return cls(devices, port=find_free_network_port() if devices > 1 else 0)
        if missing := {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} - os.environ.keys():
            problem = (
                f"is {nodes}, so set {', '.join(sorted(missing))} on each host, or use torchrun"
            )
            raise SettingError("trainer.num_nodes", problem)
        rank = devices * int(os.environ["NODE_RANK"])
        return cls(devices, nodes, rank, os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))

    def meet(self, accelerator: str) -> None:
        """Lightning would meet over TCP, which listens on every interface and asks DNS."""
        if self.meeting_file:
            store = distributed.FileStore(self.meeting_file, self.world_size())
            backend = "gloo" if accelerator == "cpu" else "nccl"
            distributed.init_process_group(
                backend, store=store, rank=self.rank, world_size=self.world_size()
            )

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self.address

    @property
    def main_port(self) -> int:
        return self.port

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self.devices * self.nodes

    def global_rank(self) -> int:
        return self.rank

    def local_rank(self) -> int:
        return self.rank % self.devices

    def node_rank(self) -> int:
        return self.rank // self.devices

    def set_world_size(self, size: int) -> None:
        """It is fixed already."""

    def set_global_rank(self, rank: int) -> None:
        """It is fixed already, but Lightning's loggers have to be told."""
        rank_zero_only.rank = self.rank  # type: ignore[attr-defined]


def expected_world_size(settings: dict[str, Any]) -> int:
    """Before `choose_hardware` has judged the settings, so that a simulator is built only once."""
    if world := World.of_launcher():
        return world.world_size()
    devices = _devices(settings)
    count = torch.cuda.device_count() if devices == -1 else 1 if devices == "auto" else devices
    return max(1, (len(count) if isinstance(count, list) else count) * settings.get("num_nodes", 1))


def _devices(settings: dict[str, Any]) -> Any:
    devices = settings.get("devices", "auto")
    if isinstance(devices, str) and devices != "auto":
        numbers = [int(part) for part in devices.split(",") if part.strip().lstrip("-").isdigit()]
        return numbers if "," in devices or not numbers else numbers[0]
    return devices


def choose_hardware(settings: dict[str, Any], run: Run) -> tuple[str, Any, World]:
    """The accelerator, Lightning's `devices`, and the world, from the `trainer` settings."""
    accelerator = settings.get("accelerator", "auto")
    devices, world = _devices(settings), World.of_launcher()
    if devices == [] or (isinstance(devices, int) and not (devices == -1 or 1 <= devices <= 1024)):
        given = settings["devices"]
        raise SettingError("trainer.devices", f"must be a count from 1 to 1024; got {given!r}")
    if world and not (isinstance(devices, list) and len(devices) == world.devices):
        devices = world.devices
    gpus = torch.cuda.device_count()
    if accelerator == "auto":
        asked = len(devices) if isinstance(devices, list) else devices
        wants_gpus = asked not in ("auto", 1) or _update_size(run) >= _WORTH_A_GPU
        wants_gpus |= bool(run.env.simulator and run.env.simulator.device.type == "cuda")
        accelerator = (
            "cuda" if wants_gpus and gpus >= (1 if asked in ("auto", -1) else asked) else "cpu"
        )
    if accelerator in ("cuda", "gpu") and not gpus:
        raise SettingError("trainer.accelerator", f"is {accelerator}, but torch finds no GPU")
    if devices in ("auto", -1):
        devices = gpus if devices == -1 and accelerator != "cpu" else 1
    count = len(devices) if isinstance(devices, list) else devices
    nodes = settings.get("num_nodes", 1)
    if nodes < 1:
        raise SettingError("trainer.num_nodes", f"must be at least 1; got {nodes}")
    return accelerator, devices, world or World.of_settings(count, nodes)


def learner_threads(run: Run, world: World) -> int:
    if "OMP_NUM_THREADS" in os.environ:
        return torch.get_num_threads()
    if _update_size(run) < _WORTH_THREADS:
        return 1
    cores = usable_cores() // world.devices
    return max(1, min(8, cores // 2 if run.data.overlap else cores))


def _update_size(run: Run) -> float:
    rollout = run.data["num_envs"] * run.data["rollout_steps"]
    minibatch = run.agent.settings.get("minibatch_size") or rollout
    return minibatch * sum(parameter.numel() for parameter in run.agent.parameters())
