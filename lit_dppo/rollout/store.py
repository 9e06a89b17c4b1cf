"""The parameter store: one place on a Ray cluster that knows how a run is going."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.rollout.filter import Moments

Record = dict[str, float]
STREAMS = ("workers", "evaluation", "learner")
KEPT_SNAPSHOTS = 4  # under overlap, a replaced worker repeats a rollout of an older version
_RUNNING_WINDOW = 100


class ParameterStore:
    """The learner offers it each snapshot, and a worker takes one before each rollout."""

    def __init__(self, capacity: int = 10_000) -> None:
        self.version = -1
        self.networks: dict[str, dict[str, np.ndarray]] = {}
        self.statistics: dict[str, Moments] = {}
        self.started = False
        self._snapshots: dict[int, tuple[object, bool]] = {}
        self.counters = {"updates": 0, "transitions": 0}
        self.streams = {name: collections.deque[Record](maxlen=capacity) for name in STREAMS}
        self._recent = {name: collections.deque[float](maxlen=_RUNNING_WINDOW) for name in STREAMS}

    def offer_snapshot(self, version: int, reference: object, started: bool) -> None:
        """`started` is the start signal: until it is raised, workers act at random."""
        self._snapshots.pop(version, None)
        self._snapshots[version] = (reference, started)
        self.started = self.started or started
        if len(self._snapshots) > KEPT_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]

    def take_snapshot(self, version: int) -> tuple[object, bool] | None:
        """Its reference, and the start signal as it then stood, so that a seed repeats."""
        return self._snapshots.get(version)

    def set_counters(self, updates: int, transitions: int) -> None:
        """Totals, so that a call that Ray repeats counts nothing twice."""
        self.counters = {"updates": updates, "transitions": transitions}

    def publish(
        self, version: int, weights: dict[str, np.ndarray], states: Moments, actions: Moments
    ) -> None:
        """`weights` is a flat state dict of the actor, the critic and any targets."""
        self.version = version
        self.networks = {}
        for name, array in weights.items():
            network, _, parameter = name.partition(".")
            if parameter:
                self.networks.setdefault(network, {})[parameter] = array
        self.statistics = {"states": states, "actions": actions}

    def load(self, checkpoint: dict[str, Any]) -> None:
        """Restore the weights, statistics and counters from a checkpoint."""
        progress = checkpoint["progress"]
        weights = {
            name.removeprefix("network."): np.array(weight)
            for name, weight in checkpoint["state_dict"].items()
        }
        self.publish(
            progress["iteration"],
            weights,
            Moments.from_plain(checkpoint["filter"]),
            Moments.from_plain(progress["action_moments"]),
        )
        self.started = checkpoint["global_step"] > 0
        self.set_counters(checkpoint["global_step"], progress["env_steps"])

    def report_episodes(self, episodes: Sequence[Record]) -> None:
        """Add training episodes to the `workers` stream, each with the recent mean return."""
        for episode in episodes:
            average = self._running_mean("workers", episode["return"])
            self.streams["workers"].append(episode | {"return_average": average})

    def report_evaluation(self, scores: Sequence[float]) -> None:
        """Add one evaluation's best and mean score to the `evaluation` stream."""
        mean = float(np.mean(scores))
        running = self._running_mean("evaluation", mean)
        self.streams["evaluation"].append(
            {"max": max(scores), "mean": mean, "running_mean": running}
        )

    def report_updates(self, metrics: Record) -> None:
        """Add an iteration's losses to the `learner` stream."""
        self.streams["learner"].append(metrics)

    def drain(self) -> dict[str, list[Record]]:
        """Each stream's unread records, oldest first."""
        unread = {name: list(stream) for name, stream in self.streams.items()}
        for stream in self.streams.values():
            stream.clear()
        return unread

    def status(self) -> dict[str, object]:
        """The version, start signal and counters, and the mean and std of states and actions."""
        spreads = {
            name: {"mean": moments.mean, "std": np.sqrt(moments.variance)}
            for name, moments in self.statistics.items()
        }
        return {"version": self.version, "started": self.started, **self.counters, **spreads}

    def weights(self) -> tuple[int, dict[str, dict[str, np.ndarray]]]:
        """The latest version, and its parameters by network."""
        return self.version, self.networks

    def _running_mean(self, stream: str, value: float) -> float:
        self._recent[stream].append(value)
        return float(np.mean(self._recent[stream]))
