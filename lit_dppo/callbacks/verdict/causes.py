"""The likeliest reason why a run has not learnt, as a pure function of its own figures."""

import dataclasses
import shlex
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

from lit_dppo.callbacks.verdict.actions import ActionUse
from lit_dppo.callbacks.verdict.rules import Scores, difference, gain
from lit_dppo.data.history import TOP_REWARDS, History
from lit_dppo.digits import three_digits

_WIDE = 5.0  # half the distance between an action's bounds
_SLIVER = 0.1  # of that
_RARE = 1e-3  # of steps
TINY_RATE = 1e-6
_FEW_UPDATES = 50
_FEW_EPISODES = 20
_MEMORY_WRAPPER = "{class_path: FrameStackObservation, init_args: {stack_size: 8}}"


class Cause(NamedTuple):
    """Its name in `summary.json`, what the figures show, and what to try."""

    name: str
    finding: str
    advice: str


@dataclasses.dataclass(frozen=True)
class Figures:
    """What a run has measured, and which remedies it can be offered.

    Attributes:
        idle_reward: The idle policy's mean reward for a step.
        actions: How the last policy acts. None after a resume that had nothing to do.
        settings: The names of the model's settings that have an effect in this run.
        takes_wrappers: Whether `data.wrappers` can be given, and would replace none.
    """

    scores: Scores
    history: History
    steps: int
    updates: int
    lr: float
    idle_reward: float | None = None
    actions: ActionUse | None = None
    settings: Collection[str] = ()
    has_memory: bool = False
    takes_wrappers: bool = True

    @property
    def is_short(self) -> bool:
        """Whether training was too short to show a trend."""
        return self.updates < _FEW_UPDATES or self.history.episodes < _FEW_EPISODES

    @property
    def last_returns(self) -> list[float]:
        """Training's, in the last third of the episodes."""
        returns = self.history.returns
        return returns[-(len(returns) // 3) :]


def likeliest_cause(figures: Figures) -> Cause | None:
    """The first that the figures support."""
    tests = (
        _tiny_rate,
        wide_bounds,
        _rare_rewards,
        _too_short,
        _sliver,
        _improving,
        _stuck,
        _collapsed,
        _behind_a_baseline,
        _memory,
    )
    return next(filter(None, (test(figures) for test in tests)), None)


def _tiny_rate(figures: Figures) -> Cause | None:
    if figures.lr > TINY_RATE:
        return None
    finding = f"at a learning rate of {figures.lr:g}, the policy hardly changes"
    return Cause("tiny_learning_rate", finding, "Try --model.lr 1e-3")


def wide_bounds(figures: Figures) -> Cause | None:
    """Large actions cost far more than the policy has gained over taking none."""
    scores = figures.scores
    use = figures.actions
    if not (use and use.half_range >= _WIDE and _beats(scores.idle, scores.random)):
        return None
    cost = fmean(scores.idle) - fmean(scores.random)
    gained = fmean(scores.policy) - fmean(scores.idle)
    if gained > _SLIVER * cost or (gained > 0 and use.reach > 2 * _SLIVER):
        return None
    return _narrow_the_bounds(figures, use)


def _sliver(figures: Figures) -> Cause | None:
    scores = figures.scores
    use = figures.actions
    if use and use.half_range and use.reach < _SLIVER and _beats(scores.idle, scores.random):
        return _narrow_the_bounds(figures, use)
    return None


def _narrow_the_bounds(figures: Figures, use: ActionUse) -> Cause:
    finding = (
        f"the action bounds, {use.low:,g} to {use.high:,g}, are too wide. Exploration spans them, "
        f"large actions score badly, and the policy uses {use.reach:.0%} of them"
    )
    advice = "In a new run, narrow the bounds of action_space to what good actions need"
    if figures.takes_wrappers and use.is_one_box:
        limit = 1 if use.half_range >= _WIDE else use.half_range * _SLIVER
        wrapper = f"{{class_path: lit_dppo.LimitActions, init_args: {{limit: {limit:g}}}}}"
        advice += f", as with {_wrapper_flag(wrapper)}"
    return Cause("wide_bounds", finding, advice)


def _rare_rewards(figures: Figures) -> Cause | None:
    scores = figures.scores
    history = figures.history
    usual = figures.idle_reward
    if usual is None or history.steps < 1 / _RARE or _beats(scores.random, scores.idle):
        return None
    # Rewards are summed in float64, and may be recorded in float32.
    count = sum(reward > usual + 1e-6 * abs(usual) for reward in history.top_rewards)
    # Where each step pays the same, an episode's length is what tells good from bad.
    idle = fmean(scores.idle)
    better = sum(score > idle + 1e-6 * abs(idle) for score in history.returns)
    if count >= min(TOP_REWARDS, _RARE * history.steps) or better > count:
        return None
    finding = (
        f"rewards are almost never seen. {count} of {history.steps:,} steps paid more than doing "
        "nothing does"
    )
    advice = (
        f"{_exploring(figures)}, a denser reward, --demos, or a bonus for novelty in extra_rewards"
    )
    return Cause("rare_rewards", finding, advice)


def _too_short(figures: Figures) -> Cause | None:
    if not figures.is_short:
        return None
    finding = f"the run is too short, at {figures.updates:,} updates"
    finding += f" and {figures.history.episodes:,} episodes"
    return Cause("too_short", finding, f"Try --steps {max(10 * figures.steps, 20_000)}")


def _improving(figures: Figures) -> Cause | None:
    returns = figures.history.returns
    third = len(returns) // 3
    first = returns[:third]
    middle = returns[-2 * third : -third]
    last = figures.last_returns
    # A slow rise shows only over the whole run. It must not all lie in the first half.
    is_steady = fmean(last) - fmean(middle) > (fmean(middle) - fmean(first)) / 3
    before = first if is_steady and fmean(first) < fmean(middle) else middle
    rise = difference(last, before)
    if rise.mean <= 1.5 * rise.error:  # a flat curve would pass the plain test once in 40 runs
        return None
    finding = (
        f"it is still improving. The training return rose from {three_digits(fmean(before))} to "
        f"{three_digits(fmean(last))} by the last third of the episodes"
    )
    return Cause("still_improving", finding, f"Try --steps {4 * figures.steps}")


def _stuck(figures: Figures) -> Cause | None:
    use = figures.actions
    if not (use and use.at_bounds > 0.9):
        return None
    finding = f"actions are stuck at their bounds, {use.at_bounds:.0%} of the time"
    flag = "--model.bounds_weight 1" if "bounds_weight" in figures.settings else "--model.lr 1e-4"
    return Cause("stuck_at_bounds", finding, f"Try {flag}, and check the bounds of action_space")


def _collapsed(figures: Figures) -> Cause | None:
    use = figures.actions
    if not (use and use.exploration < 0.03):
        return None
    finding = "exploration has collapsed. Training's actions hardly differ from the likeliest ones"
    return Cause("exploration_collapsed", finding, _exploring(figures))


def _behind_a_baseline(figures: Figures) -> Cause | None:
    """A baseline needs no memory, so a lack of it cannot be the cause."""
    scores = figures.scores
    # A new policy is idle without its noise, so only training's returns show how far it has come.
    is_near_random = _beats(scores.idle, scores.random) and (
        fmean(figures.last_returns) < (fmean(scores.idle) + fmean(scores.random)) / 2
    )
    if not (is_near_random or _beats(scores.idle, scores.policy)):
        return None
    finding = "the run is too short. The policy has not yet learnt even to do nothing"
    return Cause("too_short", finding, f"Try --steps {10 * figures.steps}")


def _memory(figures: Figures) -> Cause | None:
    scores = figures.scores
    seed_by_seed = zip(scores.policy, scores.random, scores.idle, strict=False)
    actions_matter = any(len(set(returns)) > 1 for returns in seed_by_seed)
    if figures.has_memory or not actions_matter:
        return None
    finding = (
        "the task may need memory. The policy explores and rewards vary, yet the return is flat, "
        "so one observation may not show what to do"
    )
    if "recurrent" in figures.settings:
        advice = "Try a new run with --model.recurrent true"
    elif figures.takes_wrappers:
        advice = f"Try a new run with {_wrapper_flag(_MEMORY_WRAPPER)}"
    else:
        advice = "Try stacking the last few observations"
    return Cause("needs_memory", finding, advice)


def _exploring(figures: Figures) -> str:
    """Advice with the flag that makes this algorithm explore more."""
    flags = {
        "log_std_init": "--model.log_std_init 1",
        "entropy_weight": "--model.entropy_weight 0.1",
        "noise_max": "--model.noise_max 3",
        "target_entropy": "--model.target_entropy 0",
    }
    usable = (flag for name, flag in flags.items() if name in figures.settings)
    return "Try a new run with " + next(usable, f"--steps {4 * figures.steps}")


def _beats(scores: Collection[float], others: Collection[float]) -> bool:
    return bool(scores and others) and gain(list(scores), list(others)).low > 0


def _wrapper_flag(wrapper: str) -> str:
    return f"--data.wrappers {shlex.quote(f'[{wrapper}]')}"
