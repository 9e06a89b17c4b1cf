"""The evaluation gate, which certifies a policy as solved and keeps `solved.ckpt`."""

import dataclasses
from statistics import fmean
from typing import Any, NotRequired, TypedDict

from lit_dppo.callbacks.freeze import FilterFreeze
from lit_dppo.callbacks.gate_rules import GateRules, Stage
from lit_dppo.checkpoint.format import Checkpoint, write_checkpoint
from lit_dppo.checkpoint.secrets import without_secrets
from lit_dppo.data.cohorts import SAMPLE_SIZE
from lit_dppo.deploy.model import snapshot_of
from lit_dppo.digits import three_digits
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.errors import SettingError, tell
from lit_dppo.intervals import mean_interval
from lit_dppo.rollout.messages import Episode, Snapshot
from lit_dppo.runtime.kept_checkpoints import read_kept
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.settings import (
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    BaseSettings,
    Setting,
    number,
    takes_settings,
    whole,
)


class _Verdict(TypedDict):
    """What `solved.ckpt` holds under `gate`."""

    target: float
    mean: float
    scores: list[float]
    ci95: list[float]
    tries: int
    confidence: NotRequired[float]
    lower_bound: NotRequired[float]


@dataclasses.dataclass
class _State:
    """What a checkpoint keeps of the gate."""

    pinned: Checkpoint | None = None  # the snapshot under test
    scores: list[float] = dataclasses.field(default_factory=list)  # of that snapshot
    steps_played: int = 0  # by that snapshot
    attempts: int = 0
    confirmations: int = 0  # the attempts that got a verdict after reaching confirmation
    worst: float = 0.0  # the lowest return so far, in training or here
    iteration: int = 0  # the latest in which the gate had its turn
    last_tested: int = 0  # the environment steps of the latest snapshot
    rests_until: int = 0  # no snapshot is pinned before this environment step
    solved_mean: float | None = None  # of `solved.ckpt`; with a confidence, its lower bound


@takes_settings(positional=7)
class EvaluationGate(RunCallback):
    """Screens a snapshot of the policy on a few episodes, then confirms it as solved on more.

    Training goes on meanwhile: one wave of episodes is played after each iteration.
    """

    class Settings(BaseSettings):
        section = "EvaluationGate"

        target = Setting(
            NUMBER.or_null(),
            None,
            "The mean return to beat. Null is the environment's `reward_threshold`.",
        )
        screening_bar = Setting(
            NUMBER.or_null(),
            None,
            "The mean return that screening must beat. Null is a thirtieth above the target.",
        )
        strict_episodes = Setting(
            whole(0), 10, "In this many first episodes, one score below the target rejects."
        )
        screening_episodes = Setting(whole(1, 100_000), 20, "Episodes of screening.")
        confirmation_episodes = Setting(whole(1, 100_000), 100, "Episodes of confirmation.")
        rest_ratio = Setting(
            NOT_NEGATIVE,
            20.0,
            "After a verdict, the gate waits this many training steps per step that it played.",
        )
        stop_when_solved = Setting(FLAG, False, "End the run at the first success.")
        confidence = Setting(
            number("a number between 0 and 1", lambda value: 0 < value < 1).or_null(),
            None,
            "If set, as to 0.95, certify only when a lower bound on the mean is above the target, "
            "allowing for all tries. Confirmation may then take up to five times its episodes.",
        )

    order = 1
    _plays = True

    def __init__(self, **settings: object) -> None:
        self._settings = self.Settings.of(settings)
        self._state = _State()
        self._snapshot: Snapshot | None = None
        self._episodes_read = 0  # of training's, where those judge the policy

    def state_dict(self) -> dict[str, Any]:
        """The snapshot under test with its scores, and the counts of earlier attempts."""
        return dict(vars(self._state))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict` gave, so that an attempt goes on where it stopped."""
        self._state = _State(**state_dict)
        self._state.pinned = self._state.pinned and without_secrets(self._state.pinned)

    def on_run_built(self, run: Run) -> None:
        """Decides the target, and refuses a run that has none."""
        settings = self._settings
        target = run.env.reward_threshold if settings.target is None else settings.target
        if target is None:
            problem = f"must be set, because {run.data.env} has no reward_threshold"
            raise SettingError("EvaluationGate.target", problem)
        bar = settings.screening_bar
        if bar is None:
            bar = target + abs(target) / 30
        self._rules = GateRules(
            target,
            bar,
            settings.strict_episodes,
            settings.screening_episodes,
            settings.confirmation_episodes,
            settings.confidence,
        )
        self._awaits_freeze = any(isinstance(callback, FilterFreeze) for callback in run.callbacks)

    @property
    def target(self) -> float:
        """The mean return to beat, once the run is built."""
        return self._rules.target

    def on_run_start(self, run: Run) -> None:
        """On a resume, takes the score to beat from `solved.ckpt`."""
        if run.has_new_task:
            self._state = _State(iteration=run.progress.iteration)
        # The file decides: it may be newer than the checkpoint that was resumed, or be absent.
        self._state.solved_mean = run.ranks.first(self._saved_score(run))
        if self._is_solved():
            run.kept.add("solved")
        else:  # a pass of a lower target counts for nothing
            self._state.solved_mean = None
        if self._is_solved() and self._settings.stop_when_solved:
            run.status = "solved"
        if self._state.iteration < run.progress.iteration:  # it was interrupted before its turn
            self.on_iteration_end(run)

    def on_iteration_end(self, run: Run) -> None:
        """Plays one wave of episodes, unless the gate is closed or resting."""
        self._state.worst = min([self._state.worst, *run.progress.recent_returns])
        if run.status != "running" or not self._is_open(run):
            return
        self._state.iteration = run.progress.iteration
        if self._state.pinned is None and run.progress.env_steps >= self._state.rests_until:
            self._pin(run)
        if self._state.pinned is not None:
            self._play_wave(run)

    def on_run_end(self, run: Run) -> None:
        """Finishes the attempt that is under way, then tests the last weights."""
        while run.status == "running" and self._is_open(run) and not run.is_judged_by_training:
            if self._state.pinned is None:
                if self._state.last_tested == run.progress.env_steps:
                    break
                self._pin(run)
            self._play_wave(run)
            run.handle_signals(run.ranks.gather(run.heard_signal))
        if run.status == "running" and self._is_solved():
            run.status = "solved"

    def _saved_score(self, run: Run) -> float | None:
        """What `solved.ckpt` proves, if it was certified with at least this run's confidence."""
        checkpoint = read_kept(run, "solved") if run.resumed else None
        if checkpoint is None:
            return None
        verdict: _Verdict = checkpoint["gate"]
        if not self._settings.confidence:
            return verdict["mean"]
        if verdict.get("confidence", 0) < self._settings.confidence:
            return None
        return verdict["lower_bound"]

    def _is_solved(self) -> bool:
        return self._state.solved_mean is not None and self._state.solved_mean > self._rules.target

    def _is_open(self, run: Run) -> bool:
        is_open = run.filter.frozen or not self._awaits_freeze
        if not is_open:
            run.stages["gate"] = "closed"
        return is_open

    def _pin(self, run: Run) -> None:
        state = self._state
        state.pinned = run.checkpoint(with_callbacks=False)
        state.scores = []
        state.steps_played = 0
        state.attempts += 1
        state.last_tested = run.progress.env_steps
        self._snapshot = run.snapshot()

    def _play_wave(self, run: Run) -> None:
        state = self._state
        assert state.pinned is not None
        count = self._rules.next_wave(len(state.scores))
        if run.is_judged_by_training:
            episodes = run.cohorts.latest(since=self._episodes_read)[-count:]
            if len(episodes) < (count := min(count, SAMPLE_SIZE)):
                return
            self._episodes_read = run.cohorts.count
            state.pinned = run.checkpoint(with_callbacks=False)  # it has gone on learning
        else:
            episodes = self._play(run, state.pinned, count)
            if run.status == "interrupted":
                return
            state.steps_played += sum(episode.length for episode in episodes)
        state.scores = state.scores + [episode.score for episode in episodes]

        # An episode that crashed, diverged or never ended has no score that could certify anything.
        if len(episodes) < count or any(each.cut_off or each.unstable for each in episodes):
            stage = Stage.REJECTED
            evidence = "an episode did not end"
        else:
            stage = self._rules.stage(state.scores, state.worst, state.confirmations + 1)
            mean = fmean(state.scores)
            evidence = f"{three_digits(mean, decimals=1)} over {len(state.scores)}"
            run.log({"eval/gate_return": mean, "eval/gate_episodes": len(state.scores)})
        run.stages["gate"] = f"{stage.name.lower()} ({evidence})"
        run.log({"eval/gate_stage": int(stage)})
        if stage not in (Stage.SOLVED, Stage.REJECTED):
            return
        if self._rules.confirmation(state.scores):
            state.confirmations += 1
        state.worst = min([state.worst, *state.scores])
        if stage is Stage.SOLVED:
            self._keep_if_better(run, state.pinned)
        state.pinned = None
        rest = int(self._settings.rest_ratio * state.steps_played)
        state.rests_until = run.progress.env_steps + rest

    def _play(self, run: Run, pinned: Checkpoint, count: int) -> list[Episode]:
        state = self._state
        self._snapshot = self._snapshot or snapshot_of(pinned)
        wave = range(len(state.scores), len(state.scores) + count)
        seeds = [derive_seed(run.data["seed"], Stream.GATE, state.attempts, i) for i in wave]
        return run.play(seeds, self._snapshot)

    def _keep_if_better(self, run: Run, checkpoint: Checkpoint) -> None:
        verdict = self._verdict()
        # With a confidence, passes are ranked by what they prove.
        proven = verdict.get("lower_bound", verdict["mean"])
        if self._state.solved_mean is None or proven > self._state.solved_mean:
            self._state.solved_mean = proven
            run.kept.add("solved")
            if run.is_first_rank:
                write_checkpoint(checkpoint | {"gate": verdict}, run.checkpoint_path("solved"))
                source = " Those were training's own episodes." * run.is_judged_by_training
                tell(_describe(verdict) + source)
        if self._settings.stop_when_solved:
            run.status = "solved"

    def _verdict(self) -> _Verdict:
        state = self._state
        rules = self._rules
        scores = rules.confirmation(state.scores)
        verdict = _Verdict(
            target=rules.target,
            mean=fmean(scores),
            scores=scores,
            ci95=list(mean_interval(scores)[2]),
            tries=state.attempts,
        )
        if rules.confidence:
            verdict["confidence"] = rules.confidence
            verdict["lower_bound"] = rules.bound(scores, state.worst, state.confirmations)
        return verdict


def _describe(verdict: _Verdict) -> str:
    tries = verdict["tries"]
    mean = three_digits(verdict["mean"], decimals=1)
    interval = " to ".join(three_digits(end, decimals=1) for end in verdict["ci95"])
    line = (
        f"The gate is passed after {tries} {'try' if tries == 1 else 'tries'}: "
        f"a mean of {mean} over {len(verdict['scores'])} episodes (95% interval: {interval}), "
        f"for a target of {verdict['target']:,g}."
    )
    if "confidence" in verdict:
        bound = three_digits(verdict["lower_bound"], decimals=1)
        line += (
            f" With {100 * verdict['confidence']:g}% confidence, the true mean is above {bound}."
        )
    return line
