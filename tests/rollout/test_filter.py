import numpy as np
import pytest

from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.store import ParameterStore


@pytest.mark.parametrize("seed", range(10))
def test_merging_any_split_gives_the_moments_of_the_whole(seed):
    random = np.random.default_rng(seed)
    samples = 10.0 ** random.integers(7) + random.standard_normal((200, 3))
    parts = np.split(samples, np.sort(random.choice(np.arange(1, 200), 5, replace=False)))
    merged = Moments.empty(3).merged([Moments.of(part) for part in parts])
    assert merged.count == 200
    np.testing.assert_allclose(merged.mean, samples.mean(0), rtol=1e-12)
    np.testing.assert_allclose(merged.variance, samples.var(0), rtol=1e-8)


def test_the_count_goes_on_past_float32():
    many = Moments(2.0**24, np.zeros(1), np.ones(1))
    assert many.merged([Moments.of(np.ones((1, 1), np.float32))]).count == 2**24 + 1


def test_capping_keeps_the_mean_and_variance():
    capped = Moments.of(np.array([[0.0], [10.0]] * 50)).capped(4)
    assert (capped.count, capped.mean[0], capped.variance[0]) == (4, 5, 25)


def test_floor_clip_and_freeze():
    moments = Moments.of(np.array([[0.0, 1], [10, 1]]))
    frozen = Filter(moments, min_variance=0.01, clip=5, frozen=True)
    np.testing.assert_allclose(frozen(np.array([[15, 1.2], [-99, 99]])), [[2, 2], [-5, 5]])
    assert frozen.updated([moments]).moments.count == 2


def test_the_stores_streams_are_bounded_and_reading_changes_no_statistic():
    store = ParameterStore(capacity=3)
    store.report_episodes([{"return": score} for score in (1.0, 2.0, 3.0, 4.0)])
    assert [record["return"] for record in store.drain()["workers"]] == [2, 3, 4]
    store.report_episodes([{"return": 10.0}])
    store.report_evaluation([1.0, 3.0])
    store.report_evaluation([6.0])
    store.report_updates({"q": 1.0})
    store.report_updates({"q": 2.0})
    store.set_counters(5, 15)
    assert store.drain() == {
        "workers": [{"return": 10, "return_average": 4}],
        "evaluation": [
            {"max": 3, "mean": 2, "running_mean": 2},
            {"max": 6, "mean": 6, "running_mean": 4},
        ],
        "learner": [{"q": 1}, {"q": 2}],
    }
    assert store.status() == {"version": -1, "started": False, "updates": 5, "transitions": 15}
