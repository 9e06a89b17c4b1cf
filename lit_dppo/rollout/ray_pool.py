"""Workers as Ray actors. Import this only through `ray_cluster.import_ray`'s caller."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayError

from lit_dppo.rollout.messages import Job, Segment, Snapshot
from lit_dppo.rollout.pool import Handle, Pool, WorkerFault
from lit_dppo.rollout.process_pool import ProcessHandle, pack_jobs
from lit_dppo.rollout.ray_store import fetch
from lit_dppo.rollout.store import KEPT_SNAPSHOTS, Record

_PLACEMENT_SECONDS = 300


class _NotInStore(NamedTuple):
    """A worker's answer when the store has restarted, and so has lost that snapshot."""

    version: int


class RolloutActor:
    """Hosts a worker process, so crashes and hangs are found just as in the local pool."""

    def __init__(self, packed: bytes, timeout: float, home: dict[str, str], store: Any) -> None:
        self.worker = ProcessHandle(packed, timeout, home)
        self.store = store

    def ready(self) -> None:
        """Returns once Ray has found the actor a place."""

    def call(self, method: str, *arguments: Any) -> Any:
        if method == "collect":
            version, episode_steps = arguments
            if not (offer := ray.get(self.store.take_snapshot.remote(version))):
                return _NotInStore(version)
            [reference], started = offer
            snapshot = dataclasses.replace(ray.get(reference), warming_up=not started)
            arguments = snapshot, episode_steps
        self.worker.send(method, *arguments)
        try:
            answer = self.worker.receive()
        except WorkerFault as fault:
            return fault
        if method == "collect":
            self.store.report_episodes.remote(_episode_records(answer, snapshot))
        return answer

    def close(self, patience: float) -> None:
        self.worker.close(patience)


def _episode_records(segment: Segment, snapshot: Snapshot) -> list[Record]:
    infos = {f"info/{key}": mean for key, mean in segment.infos.means().items()}
    scales = snapshot.noise_scales
    return [
        {"return": episode.score, "length": episode.length, **infos}
        | ({} if scales is None else {"noise_scale": float(scales[episode.env])})
        for episode in segment.episodes
    ]


class RayHandle:
    def __init__(self, actor: Any, offer_again: Callable[[int], None]) -> None:
        self.actor, self._offer_again = actor, offer_again
        self.placed = actor.ready.remote()

    def send(self, method: str, *arguments: Any) -> None:
        self._request = method, *arguments
        self.answer = self.actor.call.remote(*self._request)

    def receive(self) -> Any:
        try:
            if self.placed is not None:
                ray.get(self.placed, timeout=_PLACEMENT_SECONDS)
                self.placed = None
            while isinstance(answer := ray.get(self.answer), _NotInStore):
                self._offer_again(answer.version)
                self.send(*self._request)
        except GetTimeoutError:
            raise WorkerFault("found no place on the Ray cluster") from None
        except RayError as error:
            cause = " ".join(str(error).strip().splitlines()[-1].split())[:300]
            raise WorkerFault(f"was lost with its Ray actor or node ({cause})") from None
        if isinstance(answer, WorkerFault):
            raise answer
        return answer

    def close(self, patience: float) -> None:
        with contextlib.suppress(RayError):
            if patience:
                ray.get(self.actor.close.remote(patience), timeout=patience)
        ray.kill(self.actor)


class RayPool(Pool):
    """`cpus` is what each actor reserves. `private` says that the cluster is our own."""

    def __init__(
        self, jobs: Sequence[Job], step_timeout: float, store: Any, cpus: float, private: bool
    ) -> None:
        super().__init__(jobs, step_timeout)
        self.packed, self.store, self.cpus = pack_jobs(jobs), store, cpus
        self.home = {"HOME": os.path.expanduser("~")} if private else {}
        self.actor_class = ray.remote(RolloutActor)
        # The newest snapshot, and the one that a gate has pinned.
        self.shared = collections.deque[tuple[Snapshot, Any]](maxlen=2)
        self._offers = collections.deque[tuple[Snapshot, Any]](maxlen=KEPT_SNAPSHOTS)

    def launch(self, index: int) -> Handle:
        # After a node is lost there may be no free CPU, so a replacement reserves none.
        cpus = 0 if self.jobs[index].restart_count else self.cpus
        placed = self.actor_class.options(num_cpus=cpus, scheduling_strategy="SPREAD")
        actor = placed.remote(self.packed, self.step_timeout, self.home, self.store)
        return RayHandle(actor, self._offer)

    def for_rollout(self, snapshot: Snapshot) -> int:
        """Workers are told only a version, and take its snapshot from the store."""
        self._offers.append((snapshot, self.shareable(snapshot)))
        self._offer(snapshot.version)
        return snapshot.version

    def _offer(self, version: int) -> None:
        snapshot, reference = next(o for o in reversed(self._offers) if o[0].version == version)
        # In a list, or Ray would hand the store the snapshot and not its reference.
        fetch(self.store.offer_snapshot.remote(version, [reference], not snapshot.warming_up))

    def shareable(self, snapshot: Snapshot) -> Any:
        entry = next((entry for entry in self.shared if entry[0] is snapshot), None)
        if entry:
            self.shared.remove(entry)
        self.shared.append(entry or (snapshot, ray.put(snapshot)))
        return self.shared[-1][1]
