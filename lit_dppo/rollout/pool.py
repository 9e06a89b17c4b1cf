"""The interface of all pools, and what they do when a worker fails."""

import abc
import collections
import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from lit_dppo.envs.explaining import explain
from lit_dppo.envs.spaces.masks import EmptyMaskError
from lit_dppo.errors import EnvError, RunError, UsageError, tell
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot, share
from lit_dppo.rollout.stability import UnstableError
from lit_dppo.rollout.worker import Worker

FAULTS_IN_A_ROW = 3  # one worker's limits, beyond which the run fails
RESTARTS_PER_MINUTE = 10


class WorkerFault(Exception):
    """Its text completes the sentence "Worker 3 ...". `error` is the cause, if it is our own."""

    error: UsageError | RunError | None = None
    was_raised = False  # by the worker's code, so the worker still answers

    @classmethod
    def of(cls, error: BaseException) -> "WorkerFault":
        """The fault for an error that a worker raised."""
        if isinstance(error, UsageError | RunError):
            fault = cls(f"stopped: {error}")
            fault.error = error
        else:
            fault = cls(f"raised {explain(error)}")
        fault.was_raised = True
        return fault


class Handle(Protocol):
    """One worker. Its first request is `start`, and each `send` is followed by a `receive`."""

    def send(self, method: str, *arguments: object) -> None:
        """Ask for a call of one of `Worker`'s methods, without waiting for it."""

    def receive(self) -> Any:
        """The answer, or WorkerFault."""

    def close(self, patience: float) -> None:
        """Give it that many seconds to close its environments."""


class Pool(abc.ABC):
    """Workers that are replaced when they fail. The request that was cut short is repeated."""

    def __init__(self, jobs: Sequence[Job], step_timeout: float) -> None:
        self.jobs = list(jobs)
        self.step_timeout = step_timeout
        self.handles: list[Handle] = []
        self.restarts = 0
        self._have_collected: set[int] = set()
        self._requests: dict[int, tuple[str, tuple[object, ...]]] = {}  # each worker's latest
        self._fault_times = [collections.deque[float](maxlen=RESTARTS_PER_MINUTE) for _ in jobs]

    @abc.abstractmethod
    def launch(self, index: int) -> Handle:
        """A new worker for `jobs[index]`, not yet started."""

    def shareable(self, snapshot: Snapshot) -> object:
        """The form in which a snapshot is handed to each worker."""
        return snapshot

    def for_rollout(self, snapshot: Snapshot) -> object:
        """The same, for the policy that is being trained."""
        return self.shareable(snapshot)

    def first_to_answer(self, indices: list[int]) -> int:
        """Which of these workers to hear next. Any choice is right, and a good one saves time."""
        return indices[0]

    def start(self) -> None:
        """Launch the workers, and wait until all have built their environments."""
        for index in range(len(self.jobs)):
            self.handles.append(self.launch(index))
        for index, job in enumerate(self.jobs):
            self._send(index, "start", job)
        self._answers()

    def begin_rollout(self, snapshot: Snapshot, episode_steps: int | None = None) -> None:
        """Set all workers collecting with this policy, without waiting for them."""
        shared = self.for_rollout(snapshot)
        for index in range(len(self.jobs)):
            self._send(index, "collect", shared, episode_steps)

    def finish_rollout(self) -> Segment:
        """Wait for the rollout that was begun."""
        return Segment.join(self._answers())

    def finish_and_begin(self, snapshot: Snapshot, episode_steps: int | None = None) -> Segment:
        """Each worker begins the next rollout once it has finished, and waits for no other."""
        shared = self.for_rollout(snapshot)
        waiting = list(range(len(self.jobs)))
        segments = {}
        while waiting:
            index = self.first_to_answer(waiting)
            waiting.remove(index)
            segments[index] = self._answer_of(index)
            self._send(index, "collect", shared, episode_steps)
        return Segment.join([segments[index] for index in sorted(segments)])

    def play(
        self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int, may_fail: bool = False
    ) -> list[Episode]:
        """An episode per seed, except those of a worker that failed twice on them.

        With `may_fail`, a worker gets one try, and its failure is not reported.
        """
        shared = self.shareable(snapshot)
        for index in range(len(self.jobs)):
            own_seeds = [seeds[place] for place in share(len(seeds), len(self.jobs), index)]
            self._send(index, "play", shared, own_seeds, max_steps)
        answer_of = self._episodes_or_none if may_fail else self._answer_of
        return [episode for index in range(len(self.jobs)) for episode in answer_of(index)]

    def save(self) -> list[object]:
        """The state of each of this pool's environments."""
        for index in range(len(self.jobs)):
            self._send(index, "save")
        return [state for states in self._answers() for state in states]

    def restore(self, states: Sequence[object]) -> list[str]:
        """`states` has an entry for each environment of the whole run. Gives what went wrong."""
        for index, job in enumerate(self.jobs):
            self._send(index, "restore", [states[env] for env in job.envs])
        return [problem for problems in self._answers() for problem in problems]

    def close(self, patience: float = 10) -> None:
        """End the workers, which have `patience` seconds in all to close their environments."""
        deadline = time.monotonic() + patience
        while self.handles:
            self.handles.pop().close(max(0, deadline - time.monotonic()))

    def _send(self, index: int, method: str, *arguments: object) -> None:
        self._requests[index] = (method, arguments)
        self.handles[index].send(method, *arguments)

    def _answers(self) -> list[Any]:
        return [self._answer_of(index) for index in range(len(self.handles))]

    def _answer_of(self, index: int) -> Any:
        method, arguments = self._requests[index]
        for faults in range(FAULTS_IN_A_ROW):
            try:
                if faults:
                    self._replace(index)
                    if method == "start":
                        return None
                    if method == "play" and faults == 2:
                        return []  # the same seeds would fail for ever
                    self.handles[index].send(method, *arguments)
                answer = self.handles[index].receive()
                if method == "collect":
                    self._have_collected.add(index)
                return answer
            except WorkerFault as fault:
                # A mistake that shows before the first rollout is in the code, not bad luck.
                is_new = index not in self._have_collected
                is_refusal = is_new and isinstance(fault.error, UsageError)
                is_final = isinstance(fault.error, UnstableError | EmptyMaskError | EnvError)
                if fault.error and (is_refusal or is_final):
                    raise fault.error from None
                self._report(index, fault, faults + 1)

    def _episodes_or_none(self, index: int) -> list[Episode]:
        try:
            return self.handles[index].receive()
        except WorkerFault as fault:
            if not fault.was_raised:  # it has crashed or hangs
                with contextlib.suppress(WorkerFault):
                    self._replace(index)
            return []

    def _report(self, index: int, fault: WorkerFault, in_a_row: int) -> None:
        envs = self.jobs[index].envs
        cause = f"The worker of environments {envs[0]} to {envs[-1]} {fault}."
        times = self._fault_times[index]
        now = time.monotonic()
        if in_a_row == FAULTS_IN_A_ROW:
            raise RunError(f"{cause} It has failed {in_a_row} times in a row.") from None
        if len(times) == RESTARTS_PER_MINUTE and now - times[0] < 60:
            raise RunError(f"{cause} It was replaced {len(times)} times in a minute.") from None
        times.append(now)
        tell(f"{cause} Replacing it.")

    def _replace(self, index: int) -> None:
        self.restarts += 1
        self.handles[index].close(patience=5)
        job = self.jobs[index]
        self.jobs[index] = dataclasses.replace(job, restart_count=job.restart_count + 1)
        self.handles[index] = self.launch(index)
        self.handles[index].send("start", self.jobs[index])
        self.handles[index].receive()


class _Closable(Protocol):
    def close(self) -> None:
        """Close the environments."""


class InlineHandle:
    """A worker in this process, where a debugger can reach it. A hang cannot be detected."""

    worker: _Closable | None = None

    def __init__(self, make_worker: Callable[[Job], _Closable] = Worker) -> None:
        self._make_worker = make_worker
        self._directory = os.getcwd()  # its environments may change it, but not for the learner

    def send(self, method: str, *arguments: object) -> None:
        """Only notes the request."""
        self._request = (method, arguments)

    def receive(self) -> object:
        """Does the work that was asked for."""
        method, arguments = self._request
        try:
            with self._in_own_directory():
                if method == "start":
                    [job] = arguments
                    assert isinstance(job, Job)
                    self.worker = self._make_worker(job)
                    return None
                return getattr(self.worker, method)(*arguments)
        except Exception as error:
            raise WorkerFault.of(error) from error

    def close(self, patience: float) -> None:
        """Close its environments, however long that takes."""
        worker = self.worker
        self.worker = None
        if worker:
            # A broken simulator may fail to close, too.
            with contextlib.suppress(Exception), self._in_own_directory():
                worker.close()

    @contextlib.contextmanager
    def _in_own_directory(self) -> Iterator[None]:
        with contextlib.chdir(self._directory):
            yield
            self._directory = os.getcwd()


class InlinePool(Pool):
    """Workers in the learner's own process, for `--workers 0`."""

    def launch(self, index: int) -> Handle:
        """A worker that runs when its answer is asked for."""
        return InlineHandle()
