"""The cores and memory that this process may really use, containers' limits included."""

import math
import os
from pathlib import Path

import psutil

from lit_dppo.errors import SettingError


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores or 1, math.ceil(quota[0] / quota[1])) if quota else cores or 1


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
