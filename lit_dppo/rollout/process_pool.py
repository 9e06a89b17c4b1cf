"""Workers in local processes."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from multiprocessing import connection

from lit_dppo.envs import naming
from lit_dppo.rollout.channel import Channel
from lit_dppo.rollout.children import Child, describe_exit
from lit_dppo.rollout.messages import Job
from lit_dppo.rollout.pool import Pool, WorkerFault

_START_UP_SECONDS = 60  # allowed on top of `step_timeout`, for imports and building
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ProcessHandle:
    """A worker process, watched for crashes and hangs. `packed` is from `pack_jobs`."""

    def __init__(self, packed: bytes, step_timeout: float, environment: dict[str, str]) -> None:
        self.packed = packed
        self.step_timeout = step_timeout
        self.methods_used: set[str] = set()
        self.channel, theirs = Channel.open()
        descriptors = (theirs, self.channel.descriptor)
        self.child = Child("lit_dppo.rollout.process_main", descriptors, _ONE_THREAD | environment)
        os.close(theirs)

    def send(self, method: str, *arguments: object) -> None:
        """Pass a request on, and start timing the worker's silence."""
        # The first `play` builds environments too.
        self.grace = 0 if method in self.methods_used else _START_UP_SECONDS
        self.methods_used.add(method)
        self.heartbeats = self.channel.heartbeats[0]
        self.silence = 0.0
        if method == "start":
            arguments = (*arguments, self.packed)
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self.channel.send((method, arguments))

    def receive(self) -> object:
        """The answer. Raises WorkerFault if the worker raised, died or hung."""
        _wait_for_any([self])
        if not self.channel.connection.poll():
            status = self.child.end()
            hang = f"hung for longer than step_timeout ({self.step_timeout:g} s)"
            raise WorkerFault(hang if self._is_hung else describe_exit(status))
        try:
            answer = self.channel.receive()
        except (EOFError, OSError):
            raise WorkerFault(describe_exit(self.child.end(patience=1))) from None
        if isinstance(answer, WorkerFault):
            raise answer
        return answer

    def has_failed(self, waited: float) -> bool:
        """Silence is counted in waits, so that a suspended job is not taken for a hang."""
        self.silence += waited
        if self.channel.heartbeats[0] != self.heartbeats:
            self.heartbeats = self.channel.heartbeats[0]
            self.grace = 0
            self.silence = 0.0
        # Its own children can hold the socket open after it has died.
        return self.child.process.poll() is not None or self._is_hung

    @property
    def _is_hung(self) -> bool:
        return self.silence > self.step_timeout + self.grace

    def close(self, patience: float) -> None:
        """Hang up, so that the worker closes its environments, and kill it after `patience`."""
        self.channel.close()
        self.child.end(patience)


def _wait_for_any(handles: list[ProcessHandle]) -> ProcessHandle:
    """The first to answer, die or hang."""
    connections = [handle.channel.connection for handle in handles]
    interval = min(1.0, handles[0].step_timeout / 4)
    while not (ready := connection.wait(connections, interval)):
        for handle in handles:
            if handle.has_failed(interval):
                return handle
    return next(handle for handle in handles if handle.channel.connection in ready)


def pack_jobs(jobs: Sequence[Job]) -> bytes:
    """The user's own classes and functions that the workers need."""
    architecture = jobs[0].architecture
    builder = architecture.builder if architecture.custom_actor else None
    return naming.pack([dataclasses.asdict(jobs[0].spec), architecture.encoder, builder])


class ProcessPool(Pool):
    """One process per worker, on this machine: the default."""

    def __init__(self, jobs: Sequence[Job], step_timeout: float) -> None:
        super().__init__(jobs, step_timeout)
        self.packed = pack_jobs(jobs)
        self._launched: dict[int, ProcessHandle] = {}

    def launch(self, index: int) -> ProcessHandle:
        """Start a new interpreter, which imports neither torch nor Lightning."""
        self._launched[index] = ProcessHandle(self.packed, self.step_timeout, {})
        return self._launched[index]

    def first_to_answer(self, indices: list[int]) -> int:
        """Waits until one of these workers answers, dies or hangs."""
        first = _wait_for_any([self._launched[index] for index in indices])
        return self.handles.index(first)
