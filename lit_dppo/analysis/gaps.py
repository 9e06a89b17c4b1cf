"""Scores a policy under each gap between simulation and hardware that its environment offers."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat, TypedDict

import gymnasium as gym
import numpy as np

from lit_dppo.analysis.scoring import Trial
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.envs.backends.info_totals import SUCCESS_KEYS
from lit_dppo.envs.gaps import Gap, GapFigure
from lit_dppo.errors import UsageError

_NUMBER_WIDTH = 9
_ENOUGH_EPISODES = 5


class GapScore(TypedDict):
    """One row of the table."""

    gap: str
    kwargs: Mapping[str, object]
    essential: bool
    mean: float | None  # return
    falls: int
    figures: dict[str, float]
    problems: list[str]  # why the policy fails here, if it does


class GapReport:
    """Plays the trial's episodes once for each gap of the model's environment."""

    def __init__(self, trial: Trial, model: LoadedModel, time_limit: int | None) -> None:
        self._trial = trial
        self._model = model
        self._spec = model.env
        self._time_limit = time_limit
        offered: dict[str, Gap] = {}
        if not trial.simulator_of(model):  # it would have to be built anew for each gap
            copy = model.env.open_or_explain()
            core = copy.env.unwrapped
            offered = core.gaps() if hasattr(core, "gaps") else {}
            self.figures: Mapping[str, GapFigure] = getattr(core, "gap_figures", {})
            copy.close()
        if not offered:
            raise UsageError(
                f"--gaps cannot be used: {model.env.name} offers none. Quadruped-v0 and Biped-v0 "
                "do, and so does an environment with a `gaps` method (see docs/legged.md)."
            )
        self.gaps: dict[str, Gap] = {"none": Gap({})} | offered

    def scores(self) -> Iterator[GapScore]:
        """One gap after another, as each takes seconds."""
        for name, gap in self.gaps.items():
            kwargs = self._spec.kwargs | dict(gap.kwargs)
            self._model.env = dataclasses.replace(self._spec, kwargs=kwargs)
            self._model.env.inspect()  # refuses kwargs that it does not take
            record = _Record({key: [] for key in self.figures})
            score = self._trial.score(self._model, self._time_limit, record.watch)
            figures = {key: self._figure(key, values) for key, values in record.values.items()}
            falls = record.falls + score.unstable_episodes
            yield {
                "gap": name,
                "kwargs": gap.kwargs,
                "essential": gap.is_essential,
                "mean": score["mean"],
                "falls": falls,
                "figures": figures,
                "problems": ["falls"] * bool(falls) + self._beyond_limits(figures),
            }

    def is_ready(self, scores: list[GapScore]) -> bool | None:
        """Whether to try it on hardware. None where a bad policy could pass by luck."""
        if any(score["problems"] and score["essential"] for score in scores):
            return False
        return None if self._doubt() else True

    def heading(self) -> str:
        """The table's first line."""
        return self._line("gap", self._columns(), "")

    def row(self, score: GapScore) -> str:
        """One line of the table."""
        mean = "-" if score["mean"] is None else _number(score["mean"])
        falls = f"{score['falls']} of {self._trial.episodes}"
        cells = [falls, *map(_number, score["figures"].values()), mean]
        problems = ", ".join(score["problems"]).replace("_", " ")
        return self._line(score["gap"], cells, problems and f"<- {problems}")

    def verdict(self, scores: list[GapScore]) -> str:
        """What an engineer should do."""
        failed = [score for score in scores if score["problems"]]
        is_ready = self.is_ready(scores)
        if is_ready is None:
            return f"No verdict: {self._doubt()}."
        if scores[0]["problems"]:
            return "Do not try it on hardware: it fails even with no gap."
        if not is_ready:
            names = "; ".join(score["gap"] for score in failed if score["essential"])
            return f"Do not try it on hardware. It fails with: {names}."
        avoid = "; ".join(score["gap"] for score in failed)
        return "Worth a careful try on hardware." + (avoid and f" Keep it away from: {avoid}.")

    def _doubt(self) -> str | None:
        if all(figure.limit is None for figure in self.figures.values()):
            return "the environment's gap_figures set no limit to judge by"
        if self._trial.episodes < _ENOUGH_EPISODES or self._trial.max_steps:
            return f"it takes at least {_ENOUGH_EPISODES} episodes, and no --max-steps, to pass"
        return None

    def _figure(self, key: str, values: list[float]) -> float:
        if not values:
            raise UsageError(f"gap_figures names {key}, which is not in {self._spec.name}'s info")
        return float(np.max(values) if self.figures[key].is_peak else np.mean(values))

    def _beyond_limits(self, figures: Mapping[str, float]) -> list[str]:
        limits = {key: self.figures[key].limit for key in figures}
        return [k for k, limit in limits.items() if limit is not None and not figures[k] <= limit]

    def _columns(self) -> list[str]:
        names = [f"{key.replace('_', ' ')}, {each.unit}" for key, each in self.figures.items()]
        return ["falls", *(name.removesuffix(", ") for name in names), "return"]

    def _line(self, name: str, cells: list[str], remark: str) -> str:
        widths = [max(len(column), _NUMBER_WIDTH) for column in self._columns()]
        first = name.ljust(max(map(len, self.gaps)))
        return "  ".join([first, *map(str.rjust, cells, widths), remark]).rstrip()


@dataclasses.dataclass
class _Record:
    """What the episodes' steps have given. A fall is a termination that is no success."""

    values: dict[str, list[float]]
    falls: int = 0

    def watch(self, env: gym.Env) -> gym.Env:
        return _Watched(env, self)


class _Watched(gym.Wrapper):
    def __init__(self, env: gym.Env, record: _Record) -> None:
        super().__init__(env)
        self._record = record

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        _, _, terminated, _, info = outcome
        self._record.falls += bool(terminated) and not any(map(info.get, SUCCESS_KEYS))
        for key in self._record.values.keys() & info.keys():
            self._record.values[key].append(float(info[key]))
        return outcome


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"
