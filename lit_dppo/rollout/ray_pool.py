"""Workers as Ray actors. Import this only through `ray_cluster.import_ray`'s caller."""

import collections
import contextlib
import os
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lit_dppo.errors import RunError
from lit_dppo.rollout.messages import Job, Segment, Snapshot
from lit_dppo.rollout.pool import Handle, Pool, WorkerFault
from lit_dppo.rollout.process_pool import ProcessHandle, pack_jobs
from lit_dppo.rollout.store import ParameterStore, Record

_PLACEMENT_SECONDS = 300


class RolloutActor:
    """Hosts a worker process, so crashes and hangs are found just as in the local pool."""

    def __init__(self, packed: bytes, timeout: float, home: dict[str, str], store: Any) -> None:
        self.worker = ProcessHandle(packed, timeout, home)
        self.store = store

    def ready(self) -> None:
        """Returns once Ray has found the actor a place."""

    def call(self, method: str, *arguments: Any) -> Any:
        self.worker.send(method, *arguments)
        try:
            answer = self.worker.receive()
        except WorkerFault as fault:
            return fault
        if method == "collect":
            episodes = _episode_records(answer, arguments[0])
            self.store.report_segment.remote(int(answer.valid.sum()), episodes)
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
    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.placed = actor.ready.remote()

    def send(self, method: str, *arguments: Any) -> None:
        self.answer = self.actor.call.remote(method, *arguments)

    def receive(self) -> Any:
        try:
            if self.placed is not None:
                ray.get(self.placed, timeout=_PLACEMENT_SECONDS)
                self.placed = None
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

    def launch(self, index: int) -> Handle:
        # After a node is lost there may be no free CPU, so a replacement reserves none.
        cpus = 0 if self.jobs[index].restart_count else self.cpus
        placed = self.actor_class.options(num_cpus=cpus, scheduling_strategy="SPREAD")
        return RayHandle(placed.remote(self.packed, self.step_timeout, self.home, self.store))

    def shareable(self, snapshot: Snapshot) -> Any:
        entry = next((entry for entry in self.shared if entry[0] is snapshot), None)
        if entry:
            self.shared.remove(entry)
        self.shared.append(entry or (snapshot, ray.put(snapshot)))
        return self.shared[-1][1]


def start_store(name: str) -> Any:
    """On this node, where it is lost only together with the learner."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
    return (
        ray.remote(ParameterStore).options(name=name, scheduling_strategy=here, **options).remote()
    )


def fetch(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayError as error:
        raise RunError(f"the parameter store cannot be reached: {error}") from None
