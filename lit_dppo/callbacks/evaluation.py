"""Periodic evaluation, which keeps `best.ckpt`."""

import math
import time

import numpy as np

from lit_dppo.callbacks.clips import log_clip, require_clips
from lit_dppo.callbacks.digits import three_digits
from lit_dppo.checkpoint.format import read_checkpoint
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.errors import UsageError
from lit_dppo.rollout.messages import Episode, success_rate
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.settings import FLAG, BaseSettings, Setting, takes_settings, whole

_TRAINING_PER_EVALUATION = 20  # in time, when no interval is given
_SECONDS_BETWEEN_CLIPS = 60


@takes_settings(positional=3)
class Evaluation(RunCallback):
    """Plays deterministic episodes, always on the same seeds, and keeps the best policy."""

    class Settings(BaseSettings):
        section = "Evaluation"

        every = Setting(
            whole(1).or_null(),
            None,
            "Environment steps between evaluations. With null, they take 5% of the run's time. "
            "There is always one at the end.",
        )
        episodes = Setting(whole(1, 100_000), 10, "Episodes in each evaluation.")
        video = Setting(
            FLAG,
            False,
            "Also log a clip to TensorBoard, at the end and whenever the best has improved and a "
            "minute has passed.",
        )

    order = 2
    _plays = True

    def __init__(self, **settings: object) -> None:
        self._settings = self.Settings.of(settings)
        self.every = self._settings.every
        self.episodes = self._settings.episodes
        self.video = self._settings.video
        self._best = -math.inf
        self._last_steps = 0
        self._due_seconds: float | None = None
        self._clip_seconds = -math.inf

    def state_dict(self) -> dict[str, float]:
        """The best score so far, and the step of the latest evaluation."""
        return {"best": self._best, "last_steps": self._last_steps}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        """Restores what `state_dict` gave."""
        self._best = state_dict["best"]
        self._last_steps = int(state_dict["last_steps"])

    def on_run_built(self, run: Run) -> None:
        """Refuses `video` if nothing can be rendered."""
        if self.video:
            require_clips(run)

    def on_run_start(self, run: Run) -> None:
        """On a resume, takes the score to beat from `best.ckpt`."""
        self._path = run.folder / "checkpoints" / "best.ckpt"
        # The file decides: it may be newer than the checkpoint that was resumed, or be absent.
        self._best = run.ranks.first(self._saved_best(run) if run.is_first_rank else 0.0)

    def on_iteration_end(self, run: Run) -> None:
        """Evaluates, if that is due."""
        if run.status == "running" and self._is_due(run):
            self._evaluate(run)

    def on_run_end(self, run: Run) -> None:
        """Evaluates the final weights, unless the run was interrupted."""
        if run.status != "interrupted":
            if self._last_steps != run.progress.env_steps:
                self._evaluate(run)
            run.final_evaluation = run.last_evaluation
            if self.video and self._clip_seconds != run.progress.seconds:
                log_clip(run)

    def _saved_best(self, run: Run) -> float:
        if not (run.resumed and self._path.exists()):
            return -math.inf
        try:
            return read_checkpoint(self._path)["callbacks"][self.state_key]["best"]
        except (UsageError, KeyError):
            return -math.inf

    def _is_due(self, run: Run) -> bool:
        progress = run.progress
        if self.every:
            return progress.env_steps // self.every > self._last_steps // self.every
        if self._due_seconds is not None:
            return progress.seconds >= self._due_seconds
        # Before the first one, its cost can only be guessed from training's episodes.
        guess = np.mean(progress.recent_lengths or [run.env.episode_limit or 1000])
        return progress.env_steps >= _TRAINING_PER_EVALUATION * self.episodes * guess

    def _evaluate(self, run: Run) -> None:
        started = time.perf_counter()
        seed = run.data["seed"]
        seeds = [derive_seed(seed, Stream.EVALUATION, index) for index in range(self.episodes)]
        episodes = run.play(seeds)
        self._last_steps = run.progress.env_steps
        seconds = run.ranks.first(time.perf_counter() - started)
        self._due_seconds = run.progress.seconds + (1 + _TRAINING_PER_EVALUATION) * seconds
        if len(episodes) < len(seeds):  # a mean of the survivors would flatter the policy
            run.stages["evaluation"] = "failed"
            return
        figures = _figures(episodes)
        mean = figures["eval/return"]
        run.log(figures | {"time/evaluate": seconds})
        run.stages["evaluation"] = f"return {three_digits(mean)}"
        run.last_evaluation = episodes
        # A tie goes to the later policy. An episode that ended unstable may flatter a score.
        if mean >= self._best and not any(episode.unstable for episode in episodes):
            self._best = mean
            run.save("best")
            if self.video and run.progress.seconds >= self._clip_seconds + _SECONDS_BETWEEN_CLIPS:
                self._clip_seconds = run.progress.seconds
                log_clip(run)


def _figures(episodes: list[Episode]) -> dict[str, float]:
    scores = [episode.score for episode in episodes]
    figures = {
        "eval/return": float(np.mean(scores)),
        "eval/return_std": float(np.std(scores)),
        "eval/length": float(np.mean([episode.length for episode in episodes])),
    }
    if (rate := success_rate(episodes)) is not None:
        figures["eval/success_rate"] = rate
    if unstable := sum(episode.unstable for episode in episodes):
        figures["eval/unstable_episodes"] = unstable
    return figures
