"""What every pool must do. The Ray tests run it too, inside their own network."""

import contextlib
import dataclasses

import numpy as np
from helpers import flat, job_and_snapshot

from lit_dppo.rollout.worker import Worker


@contextlib.contextmanager
def started(make_pool, job):
    pool = make_pool([dataclasses.replace(job, envs=envs) for envs in (range(1), range(1, 3))])
    with contextlib.closing(pool):
        pool.start()
        yield pool


def rollout(pool, snapshot):
    pool.begin_rollout(snapshot)
    return pool.finish_rollout()


def comparable(segment):
    plain = segment.to_plain()
    return plain | {"episodes": sorted(plain["episodes"])}


def check_contract(make_pool):
    """Two workers give just what one worker gives in this process, and go on from a save."""
    shape = {"recurrent": True, "recurrent_size": 4}
    job, snapshot = job_and_snapshot("extra_envs:Drifting-v0", envs=3, steps=40, **shape)
    alone = Worker(job)
    with started(make_pool, job) as pool:
        first = rollout(pool, snapshot)
        np.testing.assert_equal(comparable(first), comparable(alone.collect(snapshot)))
        assert flat(first.observations).shape == (40, 3, 2) and first.episodes
        saved = pool.save()
        played, expected = pool.play(snapshot, range(7), 30), alone.play(snapshot, range(7), 30)
        assert [episode.length for episode in played] == [episode.length for episode in expected]
        pool.begin_rollout(snapshot)
        second = comparable(pool.finish_and_begin(snapshot, episode_steps=5))
        np.testing.assert_equal(second, comparable(alone.collect(snapshot)))
        third = comparable(pool.finish_rollout())
        np.testing.assert_equal(third, comparable(alone.collect(snapshot, episode_steps=5)))
    with started(make_pool, job) as pool:
        pool.restore(saved)
        np.testing.assert_equal(comparable(rollout(pool, snapshot)), second)

    kwargs = {"at": 12, "once": "failed"}
    job, snapshot = job_and_snapshot("extra_envs:Numbered-v0", envs=3, steps=8, kwargs=kwargs)
    with started(make_pool, job) as pool:
        rollout(pool, snapshot)
        pool.begin_rollout(snapshot)
        after = pool.finish_and_begin(dataclasses.replace(snapshot, version=1))
        assert (after.version, pool.finish_rollout().version) == (0, 1)
        assert pool.restarts == 1 and set(after.continued) == {True, False}
        # Each column is whole: it goes on from step 7, or belongs to a new environment.
        for column, continued in zip(
            flat(after.observations)[:, :, 0].T, after.continued, strict=True
        ):
            assert column.tolist() == (list(range(7, 15)) if continued else [0, *range(7)])
