"""Periodic evaluation, which keeps `best.ckpt`."""

import math
import time

import numpy as np

from lit_dppo.callbacks.best_policy import BestPolicy
from lit_dppo.callbacks.clips import log_clip, require_clips
from lit_dppo.digits import three_digits
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.rollout.messages import Episode, mean_score, reward_per_step, success_rate
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.settings import FLAG, BaseSettings, Setting, takes_settings, whole

_TRAINING_PER_EVALUATION = 20  # in time, when no interval is given
_SECONDS_BETWEEN_CLIPS = 60


@takes_settings(positional=3)
class Evaluation(RunCallback):
    """Plays deterministic episodes, always on the same seeds, and keeps the best policy.

    In the end that is the last one, unless an earlier one beats it on fresh episodes.
    """

    class Settings(BaseSettings):
        section = "Evaluation"

        every = Setting(
            whole(1).or_null(),
            None,
            "Environment steps between evaluations. With null, they take 5% of the run's time, "
            "or of a tensor simulator's steps. There is always one at the end.",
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
        self._last_steps = 0
        self._due_seconds: float | None = None
        self._clip_seconds = -math.inf

    def state_dict(self) -> dict[str, float]:
        """The step of the latest evaluation."""
        return {"last_steps": self._last_steps}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        """Restores what `state_dict` gave."""
        self._last_steps = int(state_dict["last_steps"])

    def on_run_built(self, run: Run) -> None:
        """Refuses `video` if nothing can be rendered."""
        if self.video:
            require_clips(run)

    def on_run_start(self, run: Run) -> None:
        """On a resume, takes the policy to beat from `best.ckpt`, if it is of the same task."""
        seed = run.data["seed"]
        self._seeds = [derive_seed(seed, Stream.EVALUATION, i) for i in range(self.episodes)]
        if not run.is_judged_by_training:  # then an earlier `best.ckpt` is set aside, not replaced
            self._best = BestPolicy(run, self._seeds)
        if run.has_new_task:
            self._last_steps = 0

    def on_iteration_end(self, run: Run) -> None:
        """Evaluates, if that is due."""
        if run.status != "running" or not self._is_due(run):
            return
        if run.is_judged_by_training:
            self._judge_by_training(run)
        else:
            self._evaluate(run)

    def on_run_end(self, run: Run) -> None:
        """Evaluates the final weights and chooses the best, unless the run was interrupted."""
        if run.status == "interrupted":
            return
        if run.is_judged_by_training:
            self._judge_by_training(run)
            run.final_evaluation = run.cohorts.latest()
            return
        was_empty = self._best.is_empty
        if self._last_steps != run.progress.env_steps:
            self._evaluate(run)
        if run.status != "interrupted" and run.stages.get("evaluation") != "failed":
            is_only_evaluation = was_empty and not self._best.is_empty
            self._best.settle(self.episodes, is_only_evaluation)
        if self.video and self._clip_seconds != run.progress.seconds:
            log_clip(run)

    def _is_due(self, run: Run) -> bool:
        progress = run.progress
        if self.every:
            return progress.env_steps // self.every > self._last_steps // self.every
        if run.env.simulator:
            # By steps, so that a seed repeats. An evaluation costs about its longest episode.
            steps = max(progress.recent_lengths or [run.env.episode_limit or 1000])
            steps = run.data["rollout_steps"] if run.is_judged_by_training else steps
            interval = _TRAINING_PER_EVALUATION * steps * run.data["num_envs"]
            return progress.env_steps >= self._last_steps + interval
        if self._due_seconds is not None:
            return progress.seconds >= self._due_seconds
        # Before the first one, its cost can only be guessed from training's episodes.
        guess = np.mean(progress.recent_lengths or [run.env.episode_limit or 1000])
        return progress.env_steps >= _TRAINING_PER_EVALUATION * self.episodes * guess

    def _judge_by_training(self, run: Run) -> None:
        """The latest policy is kept, since a curriculum may lower the returns of a better one."""
        episodes = run.cohorts.latest()
        if episodes and self._last_steps != run.progress.env_steps:
            self._last_steps = run.progress.env_steps
            run.log(_figures(episodes))
            run.stages["evaluation"] = "by training's episodes"
            run.last_evaluation = episodes
            run.save("best")

    def _evaluate(self, run: Run) -> None:
        started = time.perf_counter()
        episodes = run.play(self._seeds)
        if run.status == "interrupted":
            return
        self._last_steps = run.progress.env_steps
        seconds = run.ranks.first(time.perf_counter() - started)
        self._due_seconds = run.progress.seconds + (1 + _TRAINING_PER_EVALUATION) * seconds
        if len(episodes) < len(self._seeds):  # a mean of the survivors would flatter the policy
            run.stages["evaluation"] = "failed"
            return
        run.log(_figures(episodes) | {"time/evaluate": seconds})
        if (mean := mean_score(episodes)) is None:
            rate = three_digits(reward_per_step(episodes))
            run.stages["evaluation"] = f"cut off, reward per step {rate}"
        else:
            run.stages["evaluation"] = f"return {three_digits(mean)}"
            run.last_evaluation = episodes
        is_highest = self._best.offer(episodes)
        is_clip_due = run.progress.seconds >= self._clip_seconds + _SECONDS_BETWEEN_CLIPS
        if self.video and is_highest and is_clip_due:
            self._clip_seconds = run.progress.seconds
            log_clip(run)


def _figures(episodes: list[Episode]) -> dict[str, float]:
    if cut_off := sum(episode.cut_off for episode in episodes):
        return {"eval/cut_episodes": cut_off, "eval/reward_per_step": reward_per_step(episodes)}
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
