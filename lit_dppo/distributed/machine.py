"""The cores and memory that this process may really use, containers' limits included."""

import math
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from lit_dppo.errors import SettingError


class CpuAffinity(NamedTuple):
    """Where a process runs. Under CPU binding, each rank of a host has other `cpus`."""

    host: str
    cpus: list[int]
    quota: int | None  # of its container, in cores

    @classmethod
    def own(cls, host: str | None = None) -> "CpuAffinity":
        """This process's. `host` is a launcher's name for the machine."""
        can_bind = hasattr(os, "sched_getaffinity")
        cpus = os.sched_getaffinity(0) if can_bind else range(os.cpu_count() or 1)
        quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
        cores = math.ceil(quota[0] / quota[1]) if quota else None
        return cls(host or socket.gethostname(), sorted(cpus), cores)


def cores_of(affinities: Sequence[CpuAffinity]) -> int:
    """The cores that those processes may use between them."""
    quotas = {affinity.host: affinity.quota for affinity in affinities}
    total = 0
    for host, quota in quotas.items():
        cpus: set[int] = set()
        for affinity in affinities:
            if affinity.host == host:
                cpus.update(affinity.cpus)
        total += min(len(cpus), quota or len(cpus))
    return total


def usable_cores() -> int:
    """The cores that this process is bound to, up to its container's quota."""
    return cores_of([CpuAffinity.own()])


def usable_memory() -> int:
    """The bytes that are free, up to the container's limit."""
    limit = _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limit])


def require_memory(size: float, key: str, what: str, room: int | None = None) -> None:
    """Refuse the setting `key` if `what`, of `size` bytes, would not fit here, or in `room`."""
    if size > (usable := room or usable_memory()):
        raise SettingError(
            key,
            f"is too large: {what} needs {size / 1e9:,.1f} GB of memory, "
            f"and {usable / 1e9:,.1f} GB is available",
        )


def _limits(*names: str) -> list[int]:
    """The numbers in the given control-group files, or none if there is no such limit."""
    try:
        text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
    except OSError:
        return []
    words = text.split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
