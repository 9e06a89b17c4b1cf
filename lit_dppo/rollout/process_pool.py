"""Workers in local processes."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from lit_dppo.envs import naming
from lit_dppo.rollout.channel import Channel
from lit_dppo.rollout.children import Child, describe_exit
from lit_dppo.rollout.messages import Job
from lit_dppo.rollout.pool import Handle, Pool, WorkerFault

_START_UP_SECONDS = 60  # allowed on top of `step_timeout`, for imports and building
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ProcessHandle:
    def __init__(self, packed: bytes, step_timeout: float, environment: dict[str, str]) -> None:
        self.packed, self.step_timeout = packed, step_timeout
        self.methods_used: set[str] = set()
        self.channel, theirs = Channel.open()
        descriptors = (theirs, self.channel.descriptor)
        self.child = Child("lit_dppo.rollout.process_main", descriptors, _ONE_THREAD | environment)
        os.close(theirs)

    def send(self, method: str, *arguments: Any) -> None:
        # The first `play` builds environments too, and a torch encoder loads with the first use.
        self.first_pulse_grace = 0 if method in self.methods_used else _START_UP_SECONDS
        self.methods_used.add(method)
        self.pulses_at_send = self.channel.pulses[0]
        if method == "start":
            arguments = (*arguments, self.packed)
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self.channel.send((method, arguments))

    def receive(self) -> Any:
        self._wait_while_alive()
        try:
            answer = self.channel.receive()
        except (EOFError, OSError):
            raise WorkerFault(describe_exit(self.child.end(patience=1))) from None
        if isinstance(answer, WorkerFault):
            raise answer
        return answer

    def _wait_while_alive(self) -> None:
        pulses, grace = self.pulses_at_send, self.first_pulse_grace
        interval = min(1.0, self.step_timeout / 4)
        silence = 0.0  # counted in polls, so that a suspended job is not taken for a hang
        while not self.channel.connection.poll(interval):
            if self.child.process.poll() is not None:  # its own children hold the socket open
                raise WorkerFault(describe_exit(self.child.end()))
            silence += interval
            if self.channel.pulses[0] != pulses:
                pulses, grace, silence = self.channel.pulses[0], 0, 0.0
            elif silence > self.step_timeout + grace:
                self.child.end()
                raise WorkerFault(f"hung for longer than step_timeout ({self.step_timeout:g} s)")

    def close(self, patience: float) -> None:
        self.channel.close()  # the worker takes that as its cue to close its environments
        self.child.end(patience)


def pack_jobs(jobs: Sequence[Job]) -> bytes:
    """The user's own classes and functions that the workers need."""
    return naming.pack([dataclasses.asdict(jobs[0].spec), jobs[0].architecture.encoder])


class ProcessPool(Pool):
    def __init__(self, jobs: Sequence[Job], step_timeout: float) -> None:
        super().__init__(jobs, step_timeout)
        self.packed = pack_jobs(jobs)

    def launch(self, index: int) -> Handle:
        return ProcessHandle(self.packed, self.step_timeout, {})
