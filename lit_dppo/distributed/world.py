"""How many ranks there are, which one this is, and how they meet."""

import dataclasses
import itertools
import os
from typing import Any

import torch.distributed as distributed
from lightning.fabric.plugins.environments import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.fabric.utilities.rank_zero import rank_zero_only

from lit_dppo.distributed.launch import Launch, Rendezvous
from lit_dppo.distributed.machine import CpuAffinity, cores_of
from lit_dppo.errors import RunError, SettingError

_runs = itertools.count()  # a script may train more than once


@dataclasses.dataclass
class World(ClusterEnvironment):
    """All ranks exist before Lightning sees this, so Lightning starts none itself."""

    hosts: list[int]  # for each rank, the number of its host
    rank: int = 0
    cores: int = 1  # that the ranks of this host may use between them
    launch: Launch | None = None  # where ranks meet over TCP
    meeting_file: str = ""  # in its place, on one Linux host
    launched: bool = False  # the other ranks of this host are not ours to start
    meeting: Rendezvous | None = None  # of a launcher's ranks, who have met already
    number: int = dataclasses.field(default_factory=lambda: next(_runs))

    @classmethod
    def of_launcher(cls, launch: Launch) -> "World":
        """Waits for the other ranks. Launchers' variables do not all say who shares a host."""
        if launch.size == 1:
            return cls([0], cores=cores_of([CpuAffinity.own()]), launched=True)
        meeting = Rendezvous(launch, next(_runs))
        seats = [CpuAffinity(*seat) for seat in meeting.gather(CpuAffinity.own(launch.host))]
        names = list(dict.fromkeys(seat.host for seat in seats))
        neighbours = [seat for seat in seats if seat.host == seats[launch.rank].host]
        hosts = [names.index(seat.host) for seat in seats]
        return cls(hosts, launch.rank, cores_of(neighbours), launch, launched=True, meeting=meeting)

    @classmethod
    def of_settings(cls, devices: int, nodes: int) -> "World":
        hosts = [host for host in range(nodes) for _ in range(devices)]
        world = cls(hosts, cores=cores_of([CpuAffinity.own()]))
        if nodes > 1:
            if missing := {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} - os.environ.keys():
                advice = f"set {', '.join(sorted(missing))} on each host, or use torchrun"
                raise SettingError("trainer.num_nodes", f"is {nodes}, so {advice}")
            world.rank = devices * int(os.environ["NODE_RANK"])
            address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            world.launch = Launch(world.rank, len(hosts), *address)
        elif devices > 1:
            world.launch = Launch(0, devices, "127.0.0.1", find_free_network_port())
        return world

    @property
    def devices(self) -> int:
        """The ranks on this host."""
        return self.hosts.count(self.node_rank())

    @property
    def nodes(self) -> int:
        return max(self.hosts) + 1

    def gather(self, item: Any) -> list[Any]:
        """Among a launcher's ranks. Those that we start ourselves do as we decide."""
        return self.meeting.gather(item) if self.meeting else [item]

    def meet(self, strategy: Any) -> None:
        """Lightning would always meet over TCP, which listens on every interface and asks DNS."""
        if self.world_size() == 1 or distributed.is_initialized():
            return
        if not hasattr(strategy, "_get_process_group_backend"):
            raise SettingError("trainer.strategy", "must be a form of DDP, with several ranks")
        backend = strategy._get_process_group_backend()  # a user's strategy may name its own
        store: distributed.Store
        if self.meeting_file:
            store = distributed.FileStore(self.meeting_file, self.world_size())
        else:
            assert self.launch is not None
            meeting = self.meeting or Rendezvous(self.launch._replace(rank=self.rank), self.number)
            if len(set(meeting.gather(backend))) > 1:
                raise RunError("only some hosts can use their GPUs. Set trainer.accelerator.")
            store = meeting.store
        place: Any = {"rank": self.rank, "world_size": self.world_size()}
        distributed.init_process_group(backend, store=store, timeout=strategy._timeout, **place)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self.launch.address if self.launch else "127.0.0.1"

    @property
    def main_port(self) -> int:
        return self.launch.port if self.launch else 0

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return len(self.hosts)

    def global_rank(self) -> int:
        return self.rank

    def local_rank(self) -> int:
        return self.hosts[: self.rank].count(self.node_rank())

    def node_rank(self) -> int:
        return self.hosts[self.rank]

    def set_world_size(self, size: int) -> None:
        """It is fixed already."""

    def set_global_rank(self, rank: int) -> None:
        """It is fixed already, but Lightning's loggers have to be told."""
        rank_zero_only.rank = self.rank  # type: ignore[attr-defined]
