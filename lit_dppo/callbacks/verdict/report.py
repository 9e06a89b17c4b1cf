"""Puts a verdict into figures and words."""

import dataclasses
from collections.abc import Sequence
from statistics import fmean

from lit_dppo.callbacks.verdict.causes import TINY_RATE, Figures, likeliest_cause, wide_bounds
from lit_dppo.callbacks.verdict.rules import Estimate, Outcome, Scores, difference
from lit_dppo.callbacks.verdict.trials import are_whole
from lit_dppo.digits import three_digits
from lit_dppo.rollout.messages import Acting, Episode

_WORDS = {"random": "acting at random", "idle": "doing nothing"}
_TRUSTED_UPDATES = 500  # after so many, a good score is no luck even if few episodes have ended


@dataclasses.dataclass
class Report:
    """The verdict's entries in `summary.json`. A return that was not measured is None."""

    verdict: Outcome = "unknown"
    policy_return: float | None = None
    random_return: float | None = None
    idle_return: float | None = None
    threshold: float | None = None
    cause: str | None = None
    verdict_lines: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def without_scores(cls, verdict: Outcome, reason: str, threshold: float | None) -> "Report":
        """Where no episodes could be compared."""
        return cls(verdict, threshold=threshold, verdict_lines=[_headline(verdict, reason)])

    @classmethod
    def of_training(
        cls,
        latest: list[float],
        first: list[float],
        threshold: float | None,
        passed_gate: bool | None,
    ) -> "Report":
        """Where only training's episodes are known. A curriculum may hide a gain in them."""
        verdict: Outcome = "unknown"
        reason = "Training's return has not clearly risen, and no other episodes were played"
        if passed_gate:
            verdict = "solved"
            reason = "Training's episodes have passed the gate"
        elif first and difference(latest, first).low > 0:
            verdict = "learnt"
            reason = "Training's return has risen. It was not compared with doing nothing"
        scores = f"latest {_with_error(latest)}" + (
            f" | first {_with_error(first)}" if first else ""
        )
        lines = [f"Return of training's own episodes: {scores}", _headline(verdict, reason)]
        return cls(verdict, fmean(latest), threshold=threshold, verdict_lines=lines)

    @classmethod
    def of(
        cls, figures: Figures, episodes: dict[Acting, list[Episode]], passed_gate: bool | None
    ) -> "Report":
        """`passed_gate` is None without a gate. With one, only the gate can say `solved`."""
        scores = figures.scores
        verdict, reason = _judge(figures, episodes, passed_gate)
        report = cls(
            verdict,
            policy_return=fmean(scores.policy),
            random_return=fmean(scores.random) if are_whole(episodes["random"]) else None,
            idle_return=fmean(scores.idle) if are_whole(episodes["idle"]) else None,
            threshold=scores.threshold,
            verdict_lines=[_score_line(scores, episodes), _headline(verdict, reason)],
        )
        if verdict == "solved" or (verdict == "unknown" and len(scores.baselines) < 2):
            return report
        if cause := wide_bounds(figures) if verdict == "learnt" else likeliest_cause(figures):
            opening = "It could do better" if verdict == "learnt" else "Likeliest cause"
            report.cause = cause.name
            # A full stop after the advice would be copied with its flag.
            report.verdict_lines += [f"{opening}: {cause.finding}.", cause.advice]
        return report


def _judge(
    figures: Figures, episodes: dict[Acting, list[Episode]], passed_gate: bool | None
) -> tuple[Outcome, str]:
    scores = figures.scores
    if passed_gate and not scores.misses_threshold:
        return "solved", "The policy has passed the gate"
    if passed_gate is None and scores.reaches_threshold:
        is_free = any(fmean(each) >= (scores.threshold or 0) for each in scores.baselines)
        reason = "The policy reaches the threshold"
        return "solved", reason + ", which takes no learning here" * is_free
    if not figures.updates:
        return "not_learnt", "The networks were never updated"
    beaten: dict[Acting, bool | None] = {
        "random": scores.beats(scores.random),
        "idle": scores.beats(scores.idle),
    }
    if all(beaten.values()):
        return _unless_lucky(figures, passed_gate)
    unbeaten = [acting for acting, is_beaten in beaten.items() if is_beaten is False]
    if whole := [_WORDS[acting] for acting in unbeaten if are_whole(episodes[acting])]:
        if len({*scores.policy, *scores.random, *scores.idle}) == 1:
            return "not_learnt", "Every episode scores the same, whatever the actions"
        return "not_learnt", f"The policy is little or no better than {' or '.join(whole)}"
    if unbeaten or len(scores.baselines) < 2:
        return "unknown", "A baseline has no score to compare with"
    return "unknown", "The scores are too noisy to tell"


def _unless_lucky(figures: Figures, passed_gate: bool | None) -> tuple[Outcome, str]:
    scores = figures.scores
    is_trusted = figures.is_short and figures.updates >= _TRUSTED_UPDATES
    if not (is_trusted or scores.shows_in_training(figures.history)):
        reason = "The training return has not risen, so the policy's score may be luck"
        return "not_learnt" if figures.lr <= TINY_RATE else "unknown", reason
    reason = "The policy beats both acting at random and doing nothing"
    if passed_gate is False:
        reason += ", but has not passed the gate"
    elif scores.may_reach_threshold:
        reason += ", but is not surely above the threshold"
    elif scores.threshold is not None:
        reason += ", but is below the threshold"
    return "learnt", reason


def _headline(verdict: Outcome, reason: str) -> str:
    return f"Verdict: {verdict}. {reason}."


def _score_line(scores: Scores, episodes: dict[Acting, list[Episode]]) -> str:
    own = _with_error(scores.policy)
    threshold = "none" if scores.threshold is None else f"{scores.threshold:,g}"
    return (
        f"Return: policy {own} | random {_baseline(episodes['random'])} | "
        f"idle {_baseline(episodes['idle'])} | threshold {threshold}"
    )


def _with_error(scores: Sequence[float]) -> str:
    estimate = Estimate.of(scores)
    text = three_digits(estimate.mean)
    if len(scores) > 1:
        text += f" +/- {three_digits(estimate.error)} ({len(scores)} episodes)"
    return text


def _baseline(episodes: list[Episode]) -> str:
    if are_whole(episodes):
        return three_digits(fmean(episode.score for episode in episodes))
    if not episodes:
        return "failed"
    if any(episode.unstable for episode in episodes):
        return "went unstable"
    return f"did not end in {max(episode.length for episode in episodes):,} steps"
