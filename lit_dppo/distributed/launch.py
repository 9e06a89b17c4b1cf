"""Reads from the environment what torchrun, SLURM or another launcher has started.

Lightning's cluster environments cannot do this: they raise for `srun -n 2`, take an `salloc` shell
for one of the job's tasks, and need more variables than other launchers set.
"""

import os
from typing import NamedTuple

import psutil
from lightning.fabric.plugins.environments import SLURMEnvironment


class Launch(NamedTuple):
    """This rank's number, the count of ranks, and where they meet."""

    rank: int
    size: int
    address: str  # of rank 0
    port: int
    host: str | None = None  # the launcher's name for this rank's host

    @classmethod
    def find(cls) -> "Launch | None":
        """None if no launcher started this process as a rank."""
        if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
            return _from_torch_variables()
        size = _tasks_of_srun()
        return _from_slurm_variables(size) if size > 1 else None


def _from_torch_variables() -> Launch:
    variables = os.environ
    rank = int(variables["RANK"])
    size = int(variables["WORLD_SIZE"])
    host = variables.get("GROUP_RANK")
    if not host and variables.get("LOCAL_WORLD_SIZE"):
        host = str(rank // int(variables["LOCAL_WORLD_SIZE"]))
    return Launch(rank, size, variables["MASTER_ADDR"], int(variables["MASTER_PORT"]), host)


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


def _from_slurm_variables(size: int) -> Launch:
    variables = os.environ
    nodes = variables.get("SLURM_STEP_NODELIST") or variables.get("SLURM_NODELIST", "127.0.0.1")
    first = SLURMEnvironment.resolve_root_node_address(nodes)
    address = variables.get("MASTER_ADDR", "127.0.0.1" if first == nodes else first)
    # Jobs and their steps may share a node, so each gets a port of its own.
    number = 16 * int(variables.get("SLURM_JOB_ID", 0)) + int(variables["SLURM_STEP_ID"])
    port = int(variables.get("MASTER_PORT", 15_000 + number % 16_000))
    rank = int(variables["SLURM_PROCID"])
    return Launch(rank, size, address, port, variables.get("SLURM_NODEID"))
