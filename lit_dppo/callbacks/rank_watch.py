"""Reports a rank that has stopped answering, and lets a signal end the others without it.

The main thread may be waiting for that rank inside C++, where no signal handler runs. So threads
exchange heartbeats through the process group's store, and hear signals through a socket.

All ranks start the same collective operations in the same order, DDP's all-reduce among them, and
torch counts them. So a rank whose count stays behind is the one that the others wait for.
"""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from torch.distributed import ProcessGroup, distributed_c10d

from lit_dppo.distributed.ranks import Ranks
from lit_dppo.errors import tell
from lit_dppo.runtime.run import Run, RunCallback

_TICK_SECONDS = 2
_TICKS_TO_PASS_ON_A_SIGNAL = 4
_SILENT_SECONDS = 16  # without a heartbeat
_LEAST_WAIT_SECONDS = 30  # for a rank that has a heartbeat, but does not join the others


class Heartbeat(NamedTuple):
    """What a rank tells the others at every tick."""

    tick: int = 0
    collectives: int = 0  # how many it has started
    signal: int = 0  # the one that it has had, if any


class Attendance:
    """Tells from the heartbeats which ranks are missing.

    Time is counted in ticks, so that a job that is suspended as a whole is not blamed.
    """

    def __init__(self, size: int) -> None:
        self._heartbeats = [Heartbeat()] * size
        self._silent_seconds = [0] * size
        self._stalled_seconds = 0  # since any rank started a collective

    def tick(self, heartbeats: list[Heartbeat]) -> None:
        """Takes each rank's latest heartbeat."""
        self._stalled_seconds += _TICK_SECONDS
        for rank, (before, now) in enumerate(zip(self._heartbeats, heartbeats, strict=True)):
            self._silent_seconds[rank] += _TICK_SECONDS
            if now != before:
                self._silent_seconds[rank] = 0
            if now.collectives != before.collectives:
                self._stalled_seconds = 0
        self._heartbeats = list(heartbeats)

    def silent(self) -> list[int]:
        """The ranks whose heartbeat has stopped."""
        silences = enumerate(self._silent_seconds)
        return [rank for rank, seconds in silences if seconds >= _SILENT_SECONDS]

    def late(self, patience: float) -> list[int]:
        """The ranks that have kept the others waiting for at least `patience` seconds."""
        counts = [heartbeat.collectives for heartbeat in self._heartbeats]
        if self._stalled_seconds < patience or min(counts) == max(counts):
            return []
        return [rank for rank, count in enumerate(counts) if count == min(counts)]


class RankWatch(RunCallback):
    """Watches the other ranks from two threads. With one rank it does nothing."""

    def __init__(self, write_summary: Callable[[Run], None]) -> None:
        self._write_summary = write_summary
        self._undo = contextlib.ExitStack()

    def on_run_start(self, run: Run) -> None:
        """Starts the threads, and has signals copied to a socket that they can read."""
        if run.ranks.size == 1 or threading.current_thread() is not threading.main_thread():
            return
        self._run = run
        self._heartbeats = [Heartbeat()] * run.ranks.size
        self._signal = 0
        self._stopped = threading.Event()
        self._signal_reader, writer = socket.socketpair()
        for end in (self._signal_reader, writer):
            self._undo.enter_context(end)
            end.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno())
        self._undo.callback(signal.set_wakeup_fd, previous)
        for work in (self._exchange, self._judge):  # apart, as the store may hang with its rank
            thread = threading.Thread(target=work, daemon=True)
            thread.start()
            self._undo.callback(thread.join, _TICK_SECONDS)
        self._undo.callback(self._stopped.set)

    def on_run_closed(self, run: Run) -> None:
        """Stops the threads."""
        self._undo.close()

    def _exchange(self) -> None:
        ranks = self._run.ranks
        store = distributed_c10d._get_default_store()
        own = Heartbeat()
        with contextlib.suppress(RuntimeError):  # the store goes with its rank
            while not self._stopped.wait(_TICK_SECONDS):
                own = Heartbeat(own.tick + 1, collectives_started(ranks), self._signal)
                store.set(f"lit_dppo/heartbeat/{ranks.rank}", json.dumps(own))
                for rank in range(ranks.size):
                    key = f"lit_dppo/heartbeat/{rank}"
                    if store.check([key]):
                        self._heartbeats[rank] = Heartbeat(*json.loads(store.get(key)))

    def _judge(self) -> None:
        ranks = self._run.ranks
        attendance = Attendance(ranks.size)
        reported: list[int] = []
        while not self._stopped.wait(_TICK_SECONDS):
            with contextlib.suppress(BlockingIOError):
                heard = set(self._signal_reader.recv(64)) & {signal.SIGINT, signal.SIGTERM}
                self._signal = self._signal or max(heard, default=0)
            heartbeats = list(self._heartbeats)
            attendance.tick(heartbeats)
            silent = attendance.silent()
            if ranks.rank in silent:  # then it is the store that hangs, and rank 0 holds it
                silent = [0]
            missing = silent or attendance.late(self._patience())
            speaker = min(rank for rank in range(ranks.size) if rank not in silent)
            if missing and missing != reported and ranks.rank == speaker:
                tell(
                    f"Rank {', '.join(map(str, missing))} has stopped answering. The others wait "
                    "for it. SIGTERM ends them, and the run can resume from its last checkpoint."
                )
            reported = missing
            number = max(self._signal, *(heartbeat.signal for heartbeat in heartbeats))
            if missing and number:
                self._exit(number, is_missing=ranks.rank in missing)

    def _patience(self) -> float:
        """Three usual iterations, or before the first has ended, the time that a step may take."""
        progress = self._run.progress
        if not progress.iteration:
            return max(_LEAST_WAIT_SECONDS, self._run.data.step_timeout)
        return max(_LEAST_WAIT_SECONDS, 3 * progress.seconds / progress.iteration)

    def _exit(self, signal_number: int, is_missing: bool) -> None:
        try:
            self._run.status = "interrupted"
            self._write_summary(self._run)
            if is_missing:  # the others must exit first, or their wait would end in an error
                time.sleep(_TICKS_TO_PASS_ON_A_SIGNAL * _TICK_SECONDS)
        finally:
            os._exit(128 + signal_number)


def collectives_started(ranks: Ranks) -> int:
    """How many this rank has started, in DDP's process group and in our own."""
    return _count(distributed_c10d.GroupMember.WORLD) + _count(ranks.group)


def _count(group: ProcessGroup | None) -> int:
    if group is None:
        return 0
    try:
        return group._get_sequence_number_for_group()  # type: ignore[attr-defined]  # not in stubs
    except RuntimeError:  # gloo and NCCL count, but MPI does not
        return 0
