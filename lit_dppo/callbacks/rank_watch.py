"""Reports a rank that has stopped answering, and lets a signal end the others without it.

The main thread may be waiting for that rank inside C++, where no signal handler runs. So threads
exchange heartbeats through the process group's store, and hear signals through a socket.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NamedTuple

from torch.distributed import distributed_c10d

from lit_dppo.errors import tell
from lit_dppo.runtime.run import Run, RunCallback

_TICK_SECONDS = 2
_SILENT_SECONDS = 16  # without a heartbeat
_LEAST_WAIT_SECONDS = 30  # for a rank that has a heartbeat, but does not join the others


class _Heartbeat(NamedTuple):
    tick: int = 0
    waited: float = 0  # seconds, for the other ranks
    signal: int = 0


class RankWatch(RunCallback):
    def __init__(self, write_summary: Callable[[Run], None]) -> None:
        self._write_summary = write_summary
        self._undo = contextlib.ExitStack()

    def on_run_start(self, run: Run) -> None:
        if run.ranks.size == 1 or threading.current_thread() is not threading.main_thread():
            return
        self._run, self._heartbeats = run, [_Heartbeat()] * run.ranks.size
        self._signal, self._stopped = 0, threading.Event()
        self._ear, mouth = map(self._undo.enter_context, socket.socketpair())
        for end in (self._ear, mouth):
            end.setblocking(False)
        self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(mouth.fileno()))
        for work in (self._exchange, self._judge):  # apart, as the store may hang with its rank
            thread = threading.Thread(target=work, daemon=True)
            thread.start()
            self._undo.callback(thread.join, _TICK_SECONDS)
        self._undo.callback(self._stopped.set)

    def on_run_closed(self, run: Run) -> None:
        self._undo.close()

    def _exchange(self) -> None:
        run, store = self._run, distributed_c10d._get_default_store()
        own, position = _Heartbeat(), None
        with contextlib.suppress(RuntimeError):  # the store goes with its rank
            while not self._stopped.wait(_TICK_SECONDS):
                before, position = position, (run.ranks.waits, run.progress.updates)
                is_stuck = position == before and _is_waiting_for_ranks()
                own = _Heartbeat(
                    own.tick + 1, (own.waited + _TICK_SECONDS) * is_stuck, self._signal
                )
                store.set(f"lit_dppo/heartbeat/{run.ranks.rank}", json.dumps(own))
                for rank in range(run.ranks.size):
                    if store.check([key := f"lit_dppo/heartbeat/{rank}"]):
                        self._heartbeats[rank] = _Heartbeat(*json.loads(store.get(key)))

    def _judge(self) -> None:
        """Time is counted in ticks, so that a job that is suspended as a whole is not blamed."""
        run, reported = self._run, list[int]()
        seen, silence = list(self._heartbeats), [0] * run.ranks.size
        while not self._stopped.wait(_TICK_SECONDS):
            with contextlib.suppress(BlockingIOError):
                heard = set(self._ear.recv(64)) & {signal.SIGINT, signal.SIGTERM}
                self._signal = self._signal or max(heard, default=0)
            before, seen = seen, list(self._heartbeats)
            for rank, heartbeat in enumerate(seen):
                silence[rank] = (silence[rank] + _TICK_SECONDS) * (heartbeat == before[rank])
            silent = [rank for rank, seconds in enumerate(silence) if seconds >= _SILENT_SECONDS]
            if run.ranks.rank in silent:  # then it is the store that hangs, and rank 0 holds it
                silent = [0]
            missing = silent or self._late_ranks(seen)
            is_speaker = run.ranks.rank == min({*range(len(seen))} - {*silent})
            if missing and missing != reported and is_speaker:
                tell(
                    f"Rank {', '.join(map(str, missing))} has stopped answering. The others wait "
                    "for it. SIGTERM ends them, and the run can resume from its last checkpoint."
                )
            reported = missing
            if missing and (number := max(self._signal, *(heartbeat.signal for heartbeat in seen))):
                self._give_up(number)

    def _late_ranks(self, heartbeats: list[_Heartbeat]) -> list[int]:
        progress = self._run.progress
        usual = progress.seconds / progress.iteration if progress.iteration else None
        limit = max(_LEAST_WAIT_SECONDS, 3 * usual if usual else self._run.data.step_timeout)
        if max(heartbeat.waited for heartbeat in heartbeats) < limit:
            return []
        return [rank for rank, heartbeat in enumerate(heartbeats) if not heartbeat.waited]

    def _give_up(self, number: int) -> None:
        try:
            self._run.status = "interrupted"
            self._write_summary(self._run)
        finally:
            os._exit(128 + number)


def _is_waiting_for_ranks() -> bool:
    """In one of our own exchanges, or in torch, where DDP sums the gradients."""
    top = sys._current_frames()[threading.main_thread().ident or 0]
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(top)]
    return modules[0].startswith("torch.") or "lit_dppo.distributed.ranks" in modules
