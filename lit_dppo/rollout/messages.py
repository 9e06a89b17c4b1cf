"""What travels between the learner and its workers."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lit_dppo.envs.backends.capabilities import CAPABILITIES, Capabilities
from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.envs.backends.step_info import shape_error
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.filter import Filter, Moments

# For episodes with no time limit of their own:
ENDLESS_EPISODE_STEPS = 10_000  # where whole-episode collection and `play` cut one off
LONGEST_EPISODE_STEPS = 100_000  # how long evaluation waits for one to end
SAMPLE_STEPS = 1_000  # how much it plays of each, once that wait has been in vain

# How evaluation chooses actions. The last two ignore the policy: see `baselines.py`.
Acting = Literal["likeliest", "sample", "random", "idle"]
# What a policy is judged in. The last two are for a tensor simulator that is not built twice.
EvaluatesIn = Literal["own_copies", "training_simulator", "training_episodes"]


@dataclasses.dataclass(frozen=True)
class Job:
    """What one worker is built from. `envs` are its environments' numbers in the whole run."""

    spec: EnvSpec
    backend: str
    architecture: Architecture
    envs: range
    seed: int
    rollout_steps: int
    whole_episodes: int | None = None  # if set, each environment plays this many per rollout
    episode_limit: int | None = None
    staggers: bool = False  # first episodes are cut short at different steps: see `EpisodeCuts`
    fills_replay: bool = False
    step_seconds: float | None = None  # in simulated time
    sequence_length: int = 1  # how often the recurrent state is recorded
    in_numpy: bool = False  # the worker acts with the NumPy actor, and needs no torch
    total_envs: int = 0  # of the run; evaluation's copies are numbered from there
    evaluates: bool = False  # a callback will play evaluation episodes
    evaluates_in: EvaluatesIn = "own_copies"
    checks_independence: bool = False  # first check that copies do not disturb each other
    tracks_actions: bool = False  # report the actions' moments, for the parameter store
    info_keys: tuple[str, ...] = ()  # the entries of `info` that the learner gets for each step
    trains: bool = True  # under `exclusive`, other workers evaluate
    # Both enter the seeds, so that a resumed or a replaced worker repeats no seed.
    first_iteration: int = 0
    restart_count: int = 0
    first_fraction_done: float = 0.0  # for the first episodes of an environment with a curriculum

    @property
    def capabilities(self) -> Capabilities:
        """What its back end can do."""
        return CAPABILITIES[self.backend]


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """A policy, fixed for a whole rollout. `version` counts the iterations it has learnt from."""

    version: int
    weights: dict[str, Any]  # NumPy arrays, or for a tensor simulator's rollout the tensors
    filter: Filter  # the observation normalisation
    noise_scales: np.ndarray | None = None  # of added noise, one per environment of the run
    warming_up: bool = False  # act at random, until the replay has enough transitions
    fraction_done: float = 0.0  # of the run, for the environments' `set_progress`
    acting: Acting = "likeliest"  # in evaluation only
    short_episodes: bool = True  # whether a staggering job may play some: see `EpisodeCuts`

    def to_plain(self) -> dict[str, Any]:
        """Without our own classes, so that a saved snapshot outlives changes to them."""
        return vars(self) | {"filter": self.filter.to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Snapshot":
        """The inverse of `to_plain`."""
        fields = dict(plain)
        fields["filter"] = Filter.from_plain(plain["filter"])
        return cls(**fields)


class Episode(NamedTuple):
    """The result of one finished episode, in training or in evaluation."""

    score: float  # the raw return
    length: int
    env: int = 0
    step: int = 0  # of the rollout in which it ended
    cut_off: bool = False  # it had not ended by itself, so `score` is only a part of a return
    success: bool | None = None  # as an evaluation's last `info` reports it
    unstable: bool = False  # MuJoCo diverged in the step that would have come next
    start: tuple[float, ...] = ()  # in evaluation, the first observation's vectors


@dataclasses.dataclass
class Segment:
    """One rollout. The first eight arrays have the shape (time, environment, ...).

    A *cut* is a step that ends an episode or the rollout. What followed each cut is in
    `final_observations` and `final_states`, ordered by environment and then by time.
    """

    observations: np.ndarray  # raw, as records of groups
    actions: np.ndarray  # in the network's units, before clipping
    log_probs: np.ndarray
    rewards: np.ndarray  # raw
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # false after an environment's whole episodes, and where it only resets
    states: np.ndarray  # the recurrent state before every `sequence_length`-th step
    final_observations: np.ndarray
    final_states: np.ndarray
    envs: list[int]
    continued: list[bool]  # false where the environment is new since the last segment
    observation_moments: list[Moments]  # per environment, so merges ignore the worker count
    action_moments: list[Moments]  # empty without `tracks_actions`
    episodes: list[Episode]
    infos: InfoTotals
    version: int
    sequence_length: int
    mask_source: str | None = None  # where the environment offers an action mask
    # Those of the job's `info_keys` that some step reported, each as (time, environment, ...).
    step_info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def ended(self) -> np.ndarray:
        """The steps that end an episode, for whatever reason."""
        return self.terminated | self.truncated

    @property
    def starts(self) -> np.ndarray:
        """The steps, after the first, with which an episode begins."""
        starts = np.zeros_like(self.valid)
        starts[1:] = (self.ended | ~self.valid)[:-1]
        return starts

    @property
    def cuts(self) -> np.ndarray:
        """The steps that end an episode or the rollout."""
        cuts = self.ended
        cuts[-1] |= self.valid[-1]
        return cuts

    def following(self, per_step: np.ndarray, per_cut: np.ndarray) -> np.ndarray:
        """For each step, what came next: the next row of `per_step`, or the cut's own entry."""
        shifted = np.roll(per_step, -1, axis=0)
        shifted.swapaxes(0, 1)[self.cuts.T] = per_cut
        return shifted

    @classmethod
    def join(cls, segments: Sequence["Segment"]) -> "Segment":
        """Several workers' segments as one. Shorter ones are padded with invalid steps."""
        if len(segments) == 1:
            return segments[0]
        fields = dict(vars(segments[0]))
        fields["step_info"] = _joined_info(segments)
        fields["infos"] = InfoTotals()
        for segment in segments:
            fields["infos"].merge(segment.infos)
        for name in _TIME_MAJOR:
            parts = [getattr(segment, name) for segment in segments]
            longest = max(map(len, parts))
            fields[name] = np.concatenate([padded(part, longest) for part in parts], axis=1)
        for name in _PER_CUT:
            fields[name] = np.concatenate([getattr(segment, name) for segment in segments])
        for name in (*_PER_ENV, "episodes"):
            fields[name] = [item for segment in segments for item in getattr(segment, name)]
        return cls(**fields)

    def select(self, envs: range) -> "Segment":
        """One rank's share of a segment that holds all of a run's environments."""
        columns = slice(envs.start, envs.stop)
        cuts_before = np.concatenate([[0], self.cuts.sum(axis=0).cumsum()])
        rows = slice(cuts_before[envs.start], cuts_before[envs.stop])
        fields = {name: getattr(self, name)[:, columns] for name in _TIME_MAJOR}
        fields |= {name: getattr(self, name)[rows] for name in _PER_CUT}
        fields |= {name: getattr(self, name)[columns] for name in _PER_ENV}
        fields["episodes"] = [episode for episode in self.episodes if episode.env in envs]
        fields["infos"] = self.infos if envs.start == 0 else InfoTotals()
        fields["step_info"] = {key: array[:, columns] for key, array in self.step_info.items()}
        return dataclasses.replace(self, **fields)

    def to_plain(self) -> dict[str, Any]:
        """Without our own classes, so that a saved segment outlives changes to them."""
        plain = dict(vars(self))
        for name in _MOMENTS:
            plain[name] = [moments.to_plain() for moments in getattr(self, name)]
        plain["episodes"] = [tuple(episode) for episode in self.episodes]
        plain["infos"] = dict(self.infos)
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Segment":
        """The inverse of `to_plain`."""
        fields = dict(plain)
        for name in _MOMENTS:
            fields[name] = [Moments.from_plain(moments) for moments in plain[name]]
        fields["episodes"] = [Episode(*episode) for episode in plain["episodes"]]
        fields["infos"] = InfoTotals(plain["infos"])
        return cls(**fields)


_TIME_MAJOR = tuple(field.name for field in dataclasses.fields(Segment)[:8])
_PER_CUT = ("final_observations", "final_states")
_MOMENTS = ("observation_moments", "action_moments")
_PER_ENV = ("envs", "continued", *_MOMENTS)


def _joined_info(segments: Sequence[Segment]) -> dict[str, np.ndarray]:
    """A segment without some key has zeros there."""
    shapes: dict[str, tuple[int, ...]] = {}
    for segment in segments:
        for key, array in segment.step_info.items():
            if shapes.setdefault(key, array.shape[2:]) != array.shape[2:]:
                raise shape_error(key, shapes[key], array.shape[2:])
    longest = max(len(segment.valid) for segment in segments)
    joined = {}
    for key, shape in shapes.items():
        parts = []
        for segment in segments:
            nothing = np.zeros((0, len(segment.envs), *shape), np.float32)
            parts.append(padded(segment.step_info.get(key, nothing), longest))
        joined[key] = np.concatenate(parts, axis=1)
    return joined


def success_rate(episodes: Sequence[Episode]) -> float | None:
    """None if no episode reports success. One that says nothing among others has failed."""
    if all(episode.success is None for episode in episodes):
        return None
    return sum(bool(episode.success) for episode in episodes) / len(episodes)


def mean_score(episodes: Sequence[Episode]) -> float | None:
    """The mean return. None if there are no episodes, or one was cut off."""
    if not episodes or any(episode.cut_off for episode in episodes):
        return None
    return float(np.mean([episode.score for episode in episodes]))


def reward_per_step(episodes: Sequence[Episode]) -> float:
    """The figure for episodes that do not end. Each counts equally, wherever it was cut off."""
    return float(np.mean([episode.score / max(1, episode.length) for episode in episodes]))


def steps_to_wait(time_limit: int | None) -> int:
    """Where evaluation gives up on an episode. Some simulators overrun the limit that they name."""
    return 2 * time_limit if time_limit else LONGEST_EPISODE_STEPS


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """The array with rows of zeros added, up to that length."""
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])


def share(total: int, parts: int, index: int) -> range:
    """The `index`-th of `parts` nearly equal runs of `range(total)`."""
    return range(total * index // parts, total * (index + 1) // parts)
