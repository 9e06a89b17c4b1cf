"""Starts the other ranks of this host, and ends a rank's part in the process group.

Lightning would run the user's whole script again for each, and leave them behind after a kill.
"""

import atexit
import contextlib
import dataclasses
import os
import sys
import threading
import time
from collections.abc import Iterator

import torch.distributed as distributed

from lit_dppo.distributed.hardware import Hardware
from lit_dppo.distributed.ranks import LostContact, has_closed_connection
from lit_dppo.errors import RunError, tell
from lit_dppo.rollout.children import ConnectedChild, describe_exit

_GRACE_SECONDS = 30  # for this rank to notice by itself that another has died
_LEAVING_SECONDS = 3  # for a failed rank to close the process group
_ORDERLY_STATUSES = (0, 130, 143)  # finished, or stopped by SIGINT or SIGTERM


@contextlib.contextmanager
def other_ranks(hardware: Hardware, module: str, orders: object) -> Iterator[None]:
    """Each runs `module`, which is sent `(orders, its Hardware)` and answers once it is ready."""
    world = hardware.world
    children: dict[int, ConnectedChild] = {}
    leaving = threading.Event()
    descriptor = None
    if world.nodes == 1 and world.devices > 1 and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if not world.launched:
            descriptor = os.memfd_create("lit_dppo")  # a file that no kill can leave behind
            world.rendezvous_file = f"/proc/{os.getpid()}/fd/{descriptor}"
    try:
        if not world.launched:
            for rank in range(world.rank + 1, world.rank + world.devices):
                children[rank] = ConnectedChild(module)
            _send_orders(children, hardware, orders)
            threading.Thread(target=_watch, args=(children, leaving), daemon=True).start()
        yield
    except RuntimeError as error:
        if isinstance(error, distributed.DistError):  # NCCL's may name a real cause
            problem = f"lost contact with another rank: {error}"
        elif _is_closed_connection(error):
            problem = "lost contact with another rank"
        else:
            raise
        raise RunError(_dead_rank(children, patience=2) or problem) from error
    finally:
        leaving.set()
        failure = sys.exception()
        aborted = not isinstance(failure, Exception | None)
        is_stuck = False
        if distributed.is_initialized() and not aborted:
            is_stuck = not _close_group(has_failed=failure is not None)
        for child in children.values():
            child.end(patience=0 if aborted or is_stuck else 15)
        if descriptor is not None:
            os.close(descriptor)


def _is_closed_connection(error: RuntimeError) -> bool:
    """Inside DDP, gloo's error looks like any other, so the connections themselves are tested."""
    if isinstance(error, LostContact):
        return True
    return type(error) is RuntimeError and has_closed_connection()


def _close_group(has_failed: bool) -> bool:
    """Whether it has closed. NCCL's waits for all ranks, so a failed one gives up on it."""
    closing = threading.Thread(target=distributed.destroy_process_group, daemon=True)
    closing.start()
    closing.join(_LEAVING_SECONDS if has_failed else None)
    if closing.is_alive():
        atexit.register(_exit_if_stuck, closing)
    return not closing.is_alive()


def _exit_if_stuck(closing: threading.Thread) -> None:
    """The error has been printed by now, and torch's destructors would wait as well."""
    if closing.is_alive():
        sys.stdout.flush()
        os._exit(1)


def _send_orders(children: dict[int, ConnectedChild], hardware: Hardware, orders: object) -> None:
    try:
        for rank, child in children.items():
            world = dataclasses.replace(hardware.world, rank=rank, launched=True)
            child.connection.send((orders, dataclasses.replace(hardware, world=world)))
        for child in children.values():
            child.connection.recv()
    except (EOFError, OSError):
        problem = _dead_rank(children, patience=2) or "a rank failed to start"
        for child in children.values():
            child.end()
        raise RunError(problem) from None


def _dead_rank(children: dict[int, ConnectedChild], patience: float = 0) -> str | None:
    """Says which of our ranks has failed and how, if one does within `patience` seconds."""
    deadline = time.monotonic() + patience
    while True:
        for rank, child in children.items():
            status = child.process.poll()
            if status is not None and status not in _ORDERLY_STATUSES:
                return f"rank {rank} {describe_exit(status)}"
        if not children or time.monotonic() >= deadline:
            return None
        time.sleep(0.1)


def _watch(children: dict[int, ConnectedChild], leaving: threading.Event) -> None:
    """A rendezvous, and NCCL, would wait half an hour for a dead rank."""
    while children and not leaving.wait(1):
        problem = _dead_rank(children)
        if problem and not leaving.wait(_GRACE_SECONDS):
            tell(f"error: {problem}")
            os._exit(1)
