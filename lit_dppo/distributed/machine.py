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
        can_bind = hasattr(os, "sched_getaffinity")
        cpus = os.sched_getaffinity(0) if can_bind else range(os.cpu_count() or 1)
        quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
        cores = math.ceil(quota[0] / quota[1]) if quota else None
        return cls(host or socket.gethostname(), sorted(cpus), cores)


def cores_of(seats: Sequence[CpuAffinity]) -> int:
    """That those processes may use between them."""
    total = 0
    for host, quota in {seat.host: seat.quota for seat in seats}.items():
        cpus = {cpu for seat in seats if seat.host == host for cpu in seat.cpus}
        total += min(len(cpus), quota or len(cpus))
    return total


def usable_cores() -> int:
    return cores_of([CpuAffinity.own()])


def usable_memory() -> int:
    limit = _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limit])


def require_memory(size: float, key: str, what: str) -> None:
    if size > (usable := usable_memory()):
        raise SettingError(
            key,
            f"is too large: {what} needs {size / 1e9:,.1f} GB of memory, "
            f"and {usable / 1e9:,.1f} GB is available",
        )


def _limits(*names: str) -> list[int]:
    """The numbers in the given control-group files, or none if there is no such limit."""
    try:
        words = [
            word for name in names for word in Path("/sys/fs/cgroup", name).read_text().split()
        ]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
