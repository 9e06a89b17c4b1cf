"""The evaluation gate, which certifies a policy as solved and keeps `solved.ckpt`."""

from statistics import fmean
from typing import Any

from lightning.pytorch.utilities.parsing import AttributeDict

from lit_dppo.callbacks.freeze import FilterFreeze
from lit_dppo.callbacks.gate_rules import GateRules, Stage
from lit_dppo.checkpoint.format import read_checkpoint, write_checkpoint
from lit_dppo.deploy.model import snapshot_of
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.errors import SettingError, tell
from lit_dppo.intervals import mean_interval
from lit_dppo.rollout.messages import Snapshot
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


@takes_settings(positional=7)
class EvaluationGate(RunCallback):
    """Pins one snapshot, screens it cheaply, then confirms it on new episodes.

    Training goes on meanwhile: one wave of episodes is played after each iteration.
    """

    class Settings(BaseSettings):
        section = "EvaluationGate"

        target = Setting(
            NUMBER.or_null(),
            None,
            "The mean to beat. Null is the environment's `reward_threshold`.",
        )
        screening_bar = Setting(
            NUMBER.or_null(), None, "The mean that screening must beat. Null is a thirtieth higher."
        )
        strict_episodes = Setting(
            whole(0), 10, "In this many first episodes, one score below the target rejects."
        )
        screening_episodes = Setting(whole(1, 100_000), 20, "Episodes of screening.")
        confirmation_episodes = Setting(whole(1, 100_000), 100, "Episodes of confirmation.")
        rest_ratio = Setting(
            NOT_NEGATIVE,
            20.0,
            "Training steps to wait after a verdict, per step that it took to reach.",
        )
        stop_when_solved = Setting(FLAG, False, "End the run at the first success.")
        confidence = Setting(
            number("a number between 0 and 1", lambda value: 0 < value < 1).or_null(),
            None,
            "If set, as to 0.95, certify only when a lower bound on the mean is above the target, "
            "allowing for all tries. Confirmation may then take up to five times its episodes.",
        )

    order, _plays = 1, True

    def __init__(self, **settings: Any) -> None:
        self._settings = self.Settings.of(settings)
        self._state = AttributeDict(
            pinned=None,  # a whole checkpoint
            scores=[],
            steps_played=0,
            attempts=0,
            confirmations=0,  # of the attempts that have been given a verdict
            worst=0.0,  # return, in training or here
            iteration=0,  # the latest in which the gate had its turn
            last_tested=0,  # the environment steps of the latest snapshot
            rests_until=0,
            solved_mean=None,
        )
        self._snapshot: Snapshot | None = None

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = AttributeDict(self._state | state_dict)

    def on_run_built(self, run: Run) -> None:
        settings = self._settings
        target = run.env.reward_threshold if settings.target is None else settings.target
        if target is None:
            problem = f"must be set, because {run.data.env} has no reward_threshold"
            raise SettingError("EvaluationGate.target", problem)
        bar = (
            target + abs(target) / 30 if settings.screening_bar is None else settings.screening_bar
        )
        counts = (
            settings.strict_episodes,
            settings.screening_episodes,
            settings.confirmation_episodes,
        )
        self._rules = GateRules(target, bar, *counts, settings.confidence)
        self._awaits_freeze = any(isinstance(callback, FilterFreeze) for callback in run.callbacks)

    def on_run_start(self, run: Run) -> None:
        self._path = run.folder / "checkpoints" / "solved.ckpt"
        # The file decides: it may be newer than the checkpoint that was resumed, or be absent.
        on_file = run.is_first_rank and run.resumed and self._path.exists()
        verdict = read_checkpoint(self._path)["gate"] if on_file else {}
        is_enough = (verdict.get("confidence") or 0) >= (self._settings.confidence or 0)
        mean = (
            verdict.get("lower_bound" if self._settings.confidence else "mean")
            if is_enough
            else None
        )
        self._state.solved_mean = run.ranks.first(mean)
        if self._is_solved() and self._settings.stop_when_solved:
            run.status = "solved"
        if self._state.iteration < run.progress.iteration:  # an interruption took its turn
            self.on_iteration_end(run)

    def on_iteration_end(self, run: Run) -> None:
        self._state.worst = min([self._state.worst, *run.progress.recent_returns])
        if run.status != "running" or not self._is_open(run):
            return
        self._state.iteration = run.progress.iteration
        if self._state.pinned is None and run.progress.env_steps >= self._state.rests_until:
            self._pin(run)
        if self._state.pinned is not None:
            self._play_wave(run)

    def on_run_end(self, run: Run) -> None:
        """Finish the pass that is under way, and give the last weights theirs."""
        while run.status == "running" and self._is_open(run):
            if self._state.pinned is None:
                if self._state.last_tested == run.progress.env_steps:
                    break
                self._pin(run)
            self._play_wave(run)
            run.handle_signals(run.ranks.gather(run.heard_signal))
        if run.status == "running" and self._is_solved():
            run.status = "solved"

    def _is_solved(self) -> bool:
        return self._state.solved_mean is not None and self._state.solved_mean > self._rules.target

    def _is_open(self, run: Run) -> bool:
        is_open = run.filter.frozen or not self._awaits_freeze
        if not is_open:
            run.stages["gate"] = "closed"
        return is_open

    def _pin(self, run: Run) -> None:
        pinned, attempts = run.checkpoint(with_callbacks=False), self._state.attempts + 1
        self._state.update(pinned=pinned, scores=[], steps_played=0, attempts=attempts)
        self._state.last_tested = run.progress.env_steps
        self._snapshot = run.snapshot()

    def _play_wave(self, run: Run) -> None:
        state, seed = self._state, run.data["seed"]
        self._snapshot = self._snapshot or snapshot_of(state.pinned)
        played = len(state.scores)
        wave = range(played, played + self._rules.next_wave(played))
        seeds = [derive_seed(seed, Stream.GATE, state.attempts, index) for index in wave]
        episodes = run.play(seeds, self._snapshot)
        state.scores = state.scores + [episode.score for episode in episodes]
        state.steps_played += sum(episode.length for episode in episodes)

        # An episode that crashed, diverged or never ended has no score that could certify anything.
        if len(episodes) < len(seeds) or any(each.cut_off or each.unstable for each in episodes):
            stage, evidence = Stage.REJECTED, "an episode did not end"
        else:
            stage = self._rules.stage(state.scores, state.worst, state.confirmations + 1)
            mean = fmean(state.scores)
            evidence = f"{mean:,.1f} over {len(state.scores)}"
            run.log({"eval/gate_return": mean, "eval/gate_episodes": len(state.scores)})
        run.stages["gate"] = f"{stage.name.lower()} ({evidence})"
        run.log({"eval/gate_stage": int(stage)})
        if stage in (Stage.SOLVED, Stage.REJECTED):
            state.confirmations += bool(self._rules.confirmation(state.scores))
            state.worst = min([state.worst, *state.scores])
        if stage is Stage.SOLVED:
            self._keep_if_better(run)
        if stage in (Stage.SOLVED, Stage.REJECTED):
            rest = int(self._settings.rest_ratio * state.steps_played)
            state.update(pinned=None, rests_until=run.progress.env_steps + rest)

    def _keep_if_better(self, run: Run) -> None:
        state, verdict = self._state, self._verdict()
        # With a confidence, passes are ranked by what they prove.
        proven = verdict.get("lower_bound", verdict["mean"])
        if state.solved_mean is None or proven > state.solved_mean:
            state.solved_mean = proven
            if run.is_first_rank:
                write_checkpoint(state.pinned | {"gate": verdict}, self._path)
                tell(_describe(verdict))
        if self._settings.stop_when_solved:
            run.status = "solved"

    def _verdict(self) -> dict[str, Any]:
        state, rules = self._state, self._rules
        scores = rules.confirmation(state.scores)
        verdict = {"target": rules.target, "mean": fmean(scores), "scores": scores}
        verdict |= {"ci95": list(mean_interval(scores)[2]), "tries": state.attempts}
        if rules.confidence:
            bound = rules.bound(scores, state.worst, state.confirmations)
            verdict |= {"confidence": rules.confidence, "lower_bound": bound}
        return verdict


def _describe(verdict: dict[str, Any]) -> str:
    (low, high), tries = verdict["ci95"], verdict["tries"]
    line = (
        f"The gate is passed after {tries} {'try' if tries == 1 else 'tries'}: "
        f"a mean of {verdict['mean']:,.1f} over {len(verdict['scores'])} episodes (95% interval: "
        f"{low:,.1f} to {high:,.1f}), for a target of {verdict['target']:,g}."
    )
    if "confidence" in verdict:
        sure = f"{100 * verdict['confidence']:g}%"
        line += f" With {sure} confidence, the true mean is above {verdict['lower_bound']:,.1f}."
    return line
