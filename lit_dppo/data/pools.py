"""Opens the pool that the settings ask for, with this rank's share of the environments."""

import contextlib
import dataclasses
import math
import os
import uuid
from typing import Any

from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.machine import CpuAffinity, cores_of, usable_cores
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.rollout import ray_cluster
from lit_dppo.rollout.messages import Job, share
from lit_dppo.rollout.pool import InlinePool, Pool
from lit_dppo.rollout.process_pool import ProcessPool


def open_pool(
    whole: Job, settings: DataSettings, ranks: Ranks, cleanup: contextlib.ExitStack
) -> tuple[Pool, Any]:
    """The pool, not yet started, and on Ray the parameter store. `whole` has every environment."""
    if settings.ray:
        return _open_on_ray(whole, settings, ranks, cleanup)
    if settings.workers == 0:
        return InlinePool(_jobs(whole, ranks.size, ranks), settings.step_timeout), None
    workers = _wanted_workers(settings) or cores_of(ranks.gather(CpuAffinity.own()))
    return ProcessPool(_jobs(whole, workers, ranks), settings.step_timeout), None


def evaluation_pool(training: Pool) -> Pool:
    """For `exclusive`: a few more workers, of the same kind unless those work inline."""
    jobs = [
        dataclasses.replace(job, trains=False) for job in training.jobs[: min(8, usable_cores())]
    ]
    if isinstance(training, InlinePool | ProcessPool):
        return ProcessPool(jobs, training.step_timeout)
    from lit_dppo.rollout.ray_pool import RayPool

    assert isinstance(training, RayPool)
    return RayPool(jobs, training.step_timeout, training.store, 0, bool(training.home))


def _wanted_workers(settings: DataSettings) -> int | None:
    return settings.num_envs if settings.exclusive else settings.workers


def _jobs(whole: Job, workers: int, ranks: Ranks) -> list[Job]:
    own = share(len(whole.envs), ranks.size, ranks.rank)
    count = min(len(own), max(1, len(share(workers, ranks.size, ranks.rank))))
    parts = (share(len(own), count, index) for index in range(count))
    jobs = [dataclasses.replace(whole, envs=own[part.start : part.stop]) for part in parts]
    # One worker speaks for all, and the last holds the most copies.
    checks = whole.checks_independence and (whole.evaluates or len(jobs[-1].envs) > 1)
    return [
        dataclasses.replace(job, checks_independence=checks and job is jobs[-1]) for job in jobs
    ]


def _open_on_ray(
    whole: Job, settings: DataSettings, ranks: Ranks, cleanup: contextlib.ExitStack
) -> tuple[Pool, Any]:
    address = str(settings.ray)
    private = settings.ray == "local"
    ray = ray_cluster.import_ray(address)
    from lit_dppo.rollout.ray_pool import RayPool
    from lit_dppo.rollout.ray_store import start_store

    if not ray.is_initialized():  # a script that has joined a cluster keeps it
        token = None
        if private and ranks.rank == 0:
            cluster = ray_cluster.PrivateCluster(usable_cores())
            cleanup.callback(cluster.close)
            address = cluster.address
            token = cluster.token
        ray_cluster.join(ray, *ranks.first((address, token)))
        cleanup.callback(ray.shutdown)
    name = ranks.first(f"store-{os.getpid()}-{uuid.uuid4().hex[:8]}")
    store = cleanup.enter_context(start_store(name)) if ranks.rank == 0 else None
    free = ranks.first(ray.available_resources().get("CPU", 0))
    if store is None:
        store = ray.get_actor(name)
    workers = min(_wanted_workers(settings) or max(1, int(free)), len(whole.envs))
    # More workers than free CPUs share them, where Ray would leave the rest waiting.
    cpus = 1 / math.ceil(max(workers, ranks.size) / int(free)) if free >= 1 else 0
    jobs = _jobs(whole, workers, ranks)
    return RayPool(
        jobs, settings.step_timeout, store, math.floor(cpus * 1000) / 1000, private
    ), store
