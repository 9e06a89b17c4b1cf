"""Workers as Ray actors. Import this only after `ray_cluster.import_ray`."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ray
from ray.actor import ActorHandle
from ray.exceptions import GetTimeoutError, RayError

from lit_dppo.rollout.messages import Job, Segment, Snapshot
from lit_dppo.rollout.pool import Handle, Pool, WorkerFault
from lit_dppo.rollout.process_pool import ProcessHandle, pack_jobs
from lit_dppo.rollout.ray_store import fetch
from lit_dppo.rollout.store import KEPT_SNAPSHOTS, Record

_PLACEMENT_SECONDS = 300
_Offer = tuple[list[ray.ObjectRef], bool]  # the snapshot, and the start signal


class _NotInStore(NamedTuple):
    """A worker's answer when the store has restarted, and so has lost that snapshot."""

    version: int


class RolloutActor:
    """Hosts a worker process, so crashes and hangs are found just as in the local pool."""

    def __init__(
        self, packed: bytes, timeout: float, home: dict[str, str], store: ActorHandle
    ) -> None:
        self.worker = ProcessHandle(packed, timeout, home)
        self.store = store

    def ready(self) -> None:
        """Returns once Ray has found the actor a place."""

    def call(self, method: str, *arguments: object) -> object:
        """The worker's answer, or its WorkerFault. A rollout's snapshot comes from the store."""
        if method == "collect":
            version, episode_steps = arguments
            assert isinstance(version, int)
            asked: ray.ObjectRef[_Offer | None] = self.store.take_snapshot.remote(version)
            offer = ray.get(asked)
            if not offer:
                return _NotInStore(version)
            [reference], started = offer
            snapshot = dataclasses.replace(ray.get(reference), warming_up=not started)
            arguments = (snapshot, episode_steps)
        self.worker.send(method, *arguments)
        try:
            answer = self.worker.receive()
        except WorkerFault as fault:
            return fault
        if isinstance(answer, Segment):
            self.store.report_episodes.remote(_episode_records(answer, snapshot))
        return answer

    def close(self, patience: float) -> None:
        """End the worker process."""
        self.worker.close(patience)


def _episode_records(segment: Segment, snapshot: Snapshot) -> list[Record]:
    infos = {f"info/{key}": mean for key, mean in segment.infos.means().items()}
    records = []
    for episode in segment.episodes:
        record = {"return": episode.score, "length": episode.length, **infos}
        if snapshot.noise_scales is not None:
            record["noise_scale"] = float(snapshot.noise_scales[episode.env])
        records.append(record)
    return records


class RayHandle:
    """A worker on a Ray actor. `offer_again` gives a restarted store a snapshot that it lost."""

    def __init__(self, actor: ActorHandle, offer_again: Callable[[int], None]) -> None:
        self.actor = actor
        self._offer_again = offer_again
        self.placed: ray.ObjectRef | None = actor.ready.remote()

    def send(self, method: str, *arguments: object) -> None:
        """Call the actor, without waiting."""
        self._request = (method, arguments)
        self.answer: ray.ObjectRef = self.actor.call.remote(method, *arguments)

    def receive(self) -> object:
        """The answer. Raises WorkerFault if the worker failed, or its actor or node is lost."""
        try:
            if self.placed is not None:
                ray.get(self.placed, timeout=_PLACEMENT_SECONDS)
                self.placed = None
            answer: object = ray.get(self.answer)
            while isinstance(answer, _NotInStore):
                self._offer_again(answer.version)
                method, arguments = self._request
                self.send(method, *arguments)
                answer = ray.get(self.answer)
        except GetTimeoutError:
            raise WorkerFault("found no place on the Ray cluster") from None
        except RayError as error:
            cause = " ".join(str(error).strip().splitlines()[-1].split())[:300]
            raise WorkerFault(f"was lost with its Ray actor or node ({cause})") from None
        if isinstance(answer, WorkerFault):
            raise answer
        return answer

    def close(self, patience: float) -> None:
        """Kill the actor, after `patience` seconds to close its environments."""
        with contextlib.suppress(RayError):
            if patience:
                ray.get(self.actor.close.remote(patience), timeout=patience)
        ray.kill(self.actor)


class RayPool(Pool):
    """Workers on Ray. Each reserves `cpus`, and `private` says that the cluster is our own."""

    def __init__(
        self,
        jobs: Sequence[Job],
        step_timeout: float,
        store: ActorHandle,
        cpus: float,
        private: bool,
    ) -> None:
        super().__init__(jobs, step_timeout)
        self.packed = pack_jobs(jobs)
        self.store = store
        self.cpus = cpus
        self.home = {"HOME": os.path.expanduser("~")} if private else {}
        self.actor_class = ray.remote(RolloutActor)
        # The newest snapshot, and the one that a gate has pinned.
        self.shared = collections.deque[tuple[Snapshot, ray.ObjectRef]](maxlen=2)
        self._offers = collections.deque[tuple[Snapshot, ray.ObjectRef]](maxlen=KEPT_SNAPSHOTS)

    def launch(self, index: int) -> Handle:
        """Ask for an actor. Actors are spread over the nodes."""
        # After a node is lost there may be no free CPU, so a replacement reserves none.
        cpus = 0 if self.jobs[index].restart_count else self.cpus
        placed = self.actor_class.options(num_cpus=cpus, scheduling_strategy="SPREAD")
        actor = placed.remote(self.packed, self.step_timeout, self.home, self.store)
        assert isinstance(actor, ActorHandle)
        return RayHandle(actor, self._offer)

    def for_rollout(self, snapshot: Snapshot) -> int:
        """Workers are told only a version, and take its snapshot from the store."""
        self._offers.append((snapshot, self.shareable(snapshot)))
        self._offer(snapshot.version)
        return snapshot.version

    def _offer(self, version: int) -> None:
        by_version = {offer[0].version: offer for offer in self._offers}
        snapshot, reference = by_version[version]
        # In a list, or Ray would hand the store the snapshot and not its reference.
        fetch(self.store.offer_snapshot.remote(version, [reference], not snapshot.warming_up))

    def shareable(self, snapshot: Snapshot) -> ray.ObjectRef:
        """A reference to the snapshot, which goes into Ray's object store only once."""
        entry = next((entry for entry in self.shared if entry[0] is snapshot), None)
        if entry:
            self.shared.remove(entry)
        self.shared.append(entry or (snapshot, ray.put(snapshot)))
        return self.shared[-1][1]
