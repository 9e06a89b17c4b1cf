"""How many ranks there are, which one this is, and how they meet."""

import dataclasses
import itertools
import os
from datetime import timedelta
from typing import Any, Protocol, runtime_checkable

import torch.distributed as distributed
from lightning.fabric.plugins.environments import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.fabric.strategies import Strategy as FabricStrategy
from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.pytorch.strategies import Strategy as TrainerStrategy

from lit_dppo.distributed.launch import Launch
from lit_dppo.distributed.machine import CpuAffinity, cores_of, usable_cores
from lit_dppo.distributed.rendezvous import Rendezvous
from lit_dppo.errors import RunError, SettingError

_runs = itertools.count()  # a script may train more than once


@runtime_checkable
class _DdpStrategy(Protocol):
    """What Fabric's and the Trainer's distributed strategies have in common."""

    _timeout: timedelta | None

    def _get_process_group_backend(self) -> str: ...


@dataclasses.dataclass
class World(ClusterEnvironment):
    """All ranks exist before Lightning sees this, so Lightning starts none itself."""

    hosts: list[int]  # for each rank, the number of its host
    rank: int = 0
    cores: int = 1  # that the ranks of this host may use between them
    launch: Launch | None = None  # where ranks meet over TCP
    rendezvous_file: str = ""  # in its place, on one Linux host
    launched: bool = False  # the other ranks of this host are not ours to start
    rendezvous: Rendezvous | None = None  # of a launcher's ranks, who have met already
    run_number: int = dataclasses.field(default_factory=lambda: next(_runs))

    @classmethod
    def of_launcher(cls, launch: Launch) -> "World":
        """Waits for the other ranks. Launchers' variables do not all say who shares a host."""
        if launch.size == 1:
            return cls([0], cores=usable_cores(), launched=True)
        rendezvous = Rendezvous(launch, next(_runs))
        gathered = rendezvous.gather(CpuAffinity.own(launch.host))
        affinities = [CpuAffinity(*fields) for fields in gathered]
        names = list(dict.fromkeys(affinity.host for affinity in affinities))
        hosts = [names.index(affinity.host) for affinity in affinities]
        own_host = affinities[launch.rank].host
        cores = cores_of([affinity for affinity in affinities if affinity.host == own_host])
        return cls(hosts, launch.rank, cores, launch, launched=True, rendezvous=rendezvous)

    @classmethod
    def of_settings(cls, devices: int, nodes: int) -> "World":
        """With no launcher: this process is its host's first rank, and will start the rest."""
        hosts = [host for host in range(nodes) for _ in range(devices)]
        world = cls(hosts, cores=usable_cores())
        if nodes > 1:
            if missing := {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} - os.environ.keys():
                advice = f"set {', '.join(sorted(missing))} on each host, or use torchrun"
                raise SettingError("trainer.num_nodes", f"is {nodes}, so {advice}")
            world.rank = devices * int(os.environ["NODE_RANK"])
            port = int(os.environ["MASTER_PORT"])
            world.launch = Launch(world.rank, len(hosts), os.environ["MASTER_ADDR"], port)
        elif devices > 1:
            world.launch = Launch(0, devices, "127.0.0.1", find_free_network_port())
        return world

    @property
    def devices(self) -> int:
        """The ranks on this host."""
        return self.hosts.count(self.node_rank())

    @property
    def nodes(self) -> int:
        """The number of hosts."""
        return max(self.hosts) + 1

    def gather(self, item: object) -> list[Any]:
        """The items of a launcher's ranks. Ranks that we start ourselves are not asked."""
        return self.rendezvous.gather(item) if self.rendezvous else [item]

    def meet(self, strategy: FabricStrategy | TrainerStrategy) -> None:
        """Start the process group. Lightning would always listen on every interface and ask DNS."""
        size = self.world_size()
        if size == 1 or distributed.is_initialized():
            return
        if not isinstance(strategy, _DdpStrategy):
            raise SettingError("trainer.strategy", "must be a form of DDP, with several ranks")
        backend = strategy._get_process_group_backend()  # a user's strategy may name its own
        store = self._open_store(backend)
        try:
            distributed.init_process_group(
                backend, store=store, timeout=strategy._timeout, rank=self.rank, world_size=size
            )
        except RuntimeError as error:
            raise RunError(f"rank {self.rank} cannot connect to the others: {error}") from None

    def _open_store(self, backend: str) -> distributed.Store:
        if self.rendezvous_file:
            return distributed.FileStore(self.rendezvous_file, self.world_size())
        assert self.launch is not None
        launch = self.launch._replace(rank=self.rank)
        rendezvous = self.rendezvous or Rendezvous(launch, self.run_number)
        if len(set(rendezvous.gather(backend))) > 1:
            raise RunError("only some hosts can use their GPUs. Set trainer.accelerator.")
        return rendezvous.store

    @property
    def creates_processes_externally(self) -> bool:
        """Always, so that Lightning starts no process."""
        return True

    @property
    def main_address(self) -> str:
        """Where rank 0 listens."""
        return self.launch.address if self.launch else "127.0.0.1"

    @property
    def main_port(self) -> int:
        """The port of rank 0, or 0 if ranks do not meet over TCP."""
        return self.launch.port if self.launch else 0

    @staticmethod
    def detect() -> bool:
        """Never: this is handed to Lightning as a plugin."""
        return False

    def world_size(self) -> int:
        """The ranks on all hosts."""
        return len(self.hosts)

    def global_rank(self) -> int:
        """This rank's number among all."""
        return self.rank

    def local_rank(self) -> int:
        """This rank's number among those of its host."""
        return self.hosts[: self.rank].count(self.node_rank())

    def node_rank(self) -> int:
        """The number of this rank's host."""
        return self.hosts[self.rank]

    def set_world_size(self, size: int) -> None:
        """It is fixed already."""

    def set_global_rank(self, rank: int) -> None:
        """It is fixed already, but Lightning's loggers have to be told."""
        rank_zero_only.rank = self.rank  # type: ignore[attr-defined]
