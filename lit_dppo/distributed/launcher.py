"""Starts the other ranks of this host.

Lightning would run the user's whole script again for each, and leave them behind after a kill.
"""

import atexit
import contextlib
import dataclasses
import os
import socket
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch.distributed as distributed

from lit_dppo.distributed.hardware import Hardware
from lit_dppo.errors import RunError, tell
from lit_dppo.rollout.children import Child, describe_exit

_GRACE_SECONDS = 30
_LEAVING_SECONDS = 3


@contextlib.contextmanager
def other_ranks(hardware: Hardware, module: str, orders: Any) -> Iterator[None]:
    """Each runs `module`, which is sent `(orders, its Hardware)` and answers once it is ready."""
    children: dict[int, tuple[Child, Connection]] = {}
    leaving = threading.Event()
    world, meeting = hardware.world, None
    if world.nodes == 1 and world.devices > 1 and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if not world.launched:
            meeting = os.memfd_create("lit_dppo")  # a file that no kill can leave behind
            world.meeting_file = f"/proc/{os.getpid()}/fd/{meeting}"
    try:
        if not world.launched:
            for rank in range(world.rank + 1, world.rank + world.devices):
                ours, theirs = socket.socketpair()
                with theirs:
                    children[rank] = Child(module, [theirs.fileno()]), Connection(ours.detach())
            _brief(children, hardware, orders)
            threading.Thread(target=_watch, args=(children, leaving), daemon=True).start()
        yield
    except RuntimeError as error:
        if not _is_lost_contact(error):
            raise
        # gloo's errors say only that a connection has closed, but NCCL's may name a real cause.
        cause = "" if "gloo" in str(error) else f": {error}"
        lost = f"lost contact with another rank{cause}"
        raise RunError(_casualty(children, patience=2) or lost) from None
    finally:
        leaving.set()
        failure = sys.exception()
        aborted = not isinstance(failure, Exception | None)
        is_stuck = distributed.is_initialized() and not aborted and not _leave(bool(failure))
        for child, connection in children.values():
            connection.close()
            child.end(patience=0 if aborted or is_stuck else 15)
        if meeting is not None:
            os.close(meeting)


def _leave(has_failed: bool) -> bool:
    """Whether the group has closed. NCCL's waits for all ranks, so a failed one gives up on it."""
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


def _brief(children: dict[int, tuple[Child, Connection]], hardware: Hardware, orders: Any) -> None:
    try:
        for rank, (_, connection) in children.items():
            world = dataclasses.replace(hardware.world, rank=rank, launched=True)
            connection.send((orders, dataclasses.replace(hardware, world=world)))
        for _, connection in children.values():
            connection.recv()
    except (EOFError, OSError):
        casualty = _casualty(children, patience=2)
        for child, _ in children.values():
            child.end()
        raise RunError(casualty or "a rank failed to start") from None


def _is_lost_contact(error: RuntimeError) -> bool:
    return isinstance(error, distributed.DistError) or "gloo" in str(error)


def _casualty(children: dict[int, tuple[Child, Connection]], patience: float = 0) -> str | None:
    for _ in range(int(patience * 10) + 1):
        for rank, (child, _) in children.items():
            if (status := child.process.poll()) not in (None, 0, 130, 143):
                return f"rank {rank} {describe_exit(status)}"
        threading.Event().wait(0.1 if patience else 0)
    return None


def _watch(children: dict[int, tuple[Child, Connection]], leaving: threading.Event) -> None:
    """A rendezvous, and NCCL, would wait half an hour for a dead rank."""
    while children and not leaving.wait(1):
        if (casualty := _casualty(children)) and not leaving.wait(_GRACE_SECONDS):
            tell(f"error: {casualty}")
            os._exit(1)
