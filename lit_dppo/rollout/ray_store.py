"""The parameter store as a Ray actor. Import it only after `ray_cluster.import_ray`."""

import contextlib
import json
from collections.abc import Iterator
from typing import TypeVar

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lit_dppo.errors import RunError
from lit_dppo.rollout.store import ParameterStore

T = TypeVar("T")


class StoreActor(ParameterStore):
    """Ray builds it anew after a crash, so the cluster's head keeps a copy of the counters."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        if kept := internal_kv._internal_kv_get(name):
            self.counters = json.loads(kept)

    def set_counters(self, updates: int, transitions: int) -> None:
        """Set them here and in the head's copy."""
        super().set_counters(updates, transitions)
        internal_kv._internal_kv_put(self._name, json.dumps(self.counters))


@contextlib.contextmanager
def start_store(name: str) -> Iterator[ActorHandle]:
    """Start the store on this node, where it is lost only together with the learner."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
    placed = ray.remote(StoreActor).options(name=name, scheduling_strategy=here, **options)
    try:
        store = placed.remote(name)
        assert isinstance(store, ActorHandle)
        yield store
    finally:
        with contextlib.suppress(RayError):
            internal_kv._internal_kv_del(name)


def fetch(reference: "ray.ObjectRef[T]") -> T:
    """Wait for the store's answer to a call."""
    try:
        return ray.get(reference)
    except RayError as error:
        raise RunError(f"the parameter store cannot be reached: {error}") from None
