"""What torchrun, SLURM or another launcher has started, and the first meeting of those ranks."""

import contextlib
import datetime
import functools
import itertools
import json
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import psutil
import torch.distributed as distributed
from lightning.fabric.plugins.environments import SLURMEnvironment

from lit_dppo.errors import RunError, tell

_TIMEOUT = datetime.timedelta(minutes=30)
_QUIET_SECONDS = 30


class Launch(NamedTuple):
    rank: int
    size: int
    address: str  # of rank 0
    port: int
    host: str | None = None  # the launcher's name for this one

    @classmethod
    def find(cls) -> "Launch | None":
        variables = os.environ
        if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= variables.keys():
            rank, size = int(variables["RANK"]), int(variables["WORLD_SIZE"])
            per_host, host = variables.get("LOCAL_WORLD_SIZE"), variables.get("GROUP_RANK")
            host = host or (per_host and str(rank // int(per_host)))
            return cls(rank, size, variables["MASTER_ADDR"], int(variables["MASTER_PORT"]), host)
        if (size := _tasks_of_srun()) > 1:
            rank = int(variables["SLURM_PROCID"])
            return cls(rank, size, *_slurm_address(), variables.get("SLURM_NODEID"))
        return None


def _tasks_of_srun() -> int:
    """How many run this command. A batch script or a shell is alone, whatever its job has."""
    variables = os.environ
    # Only `srun --pty` gives a task a terminal, and then its other tasks do not get our command.
    is_typed = "SLURM_PTY_PORT" in variables and psutil.Process().terminal()
    if "SLURM_STEP_ID" not in variables or is_typed:
        return 1
    is_shell = variables.get("SLURM_JOB_NAME") in ("bash", "interactive")
    of_job = 1 if is_shell else variables.get("SLURM_NTASKS", 1)
    return int(variables.get("SLURM_STEP_NUM_TASKS", of_job))


def _slurm_address() -> tuple[str, int]:
    variables = os.environ
    nodes = variables.get("SLURM_STEP_NODELIST") or variables.get("SLURM_NODELIST", "127.0.0.1")
    first = SLURMEnvironment.resolve_root_node_address(nodes)
    # Jobs and their steps may share a node.
    number = 16 * int(variables.get("SLURM_JOB_ID", 0)) + int(variables["SLURM_STEP_ID"])
    port = variables.get("MASTER_PORT", 15_000 + number % 16_000)
    return variables.get("MASTER_ADDR", "127.0.0.1" if first == nodes else first), int(port)


class Rendezvous:
    """Lets ranks tell each other things before they know which devices DDP will use."""

    def __init__(self, launch: Launch, number: int) -> None:
        self._launch, self._rounds = launch, itertools.count()
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # its store outlives the ranks
        with self._waiting():
            prefix = f"lit_dppo/{attempt}/{number}"
            self.store = distributed.PrefixStore(prefix, _store_of(launch))

    def gather(self, item: Any) -> list[Any]:
        name = f"round_{next(self._rounds)}"
        with self._waiting():
            self.store.set(f"{name}/{self._launch.rank}", json.dumps(item))
            keys = [f"{name}/{rank}" for rank in range(self._launch.size)]
            return [json.loads(value) for value in self.store.multi_get(keys)]

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """The wait is in C++, where no handler of Python's would hear a signal."""
        rank, size, address, port, _ = self._launch
        place = f"the other ranks of {size} at {address}:{port}"
        notice = threading.Timer(_QUIET_SECONDS, tell, [f"Rank {rank} is waiting for {place}."])
        with contextlib.ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    undo.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))
            notice.start()
            undo.callback(notice.cancel)
            try:
                yield
            except distributed.DistError as error:
                cause = str(error).splitlines()[0]
                raise RunError(f"rank {rank} cannot meet {place}: {cause}") from None


@functools.cache  # a second run could otherwise reach the first one's, just as that closes
def _store_of(launch: Launch) -> distributed.Store:
    host = f"[{launch.address}]" if ":" in launch.address else launch.address
    url = f"tcp://{host}:{launch.port}"
    return next(distributed.rendezvous(url, launch.rank, launch.size, timeout=_TIMEOUT))[0]
