"""The DataModule: where experience comes from, and how much of it."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.parsing import AttributeDict
from torch.utils.data import IterableDataset

from lit_dppo.envs.shaping import Shaping
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError
from lit_dppo.settings import checked


class RolloutData(LightningDataModule):
    """Rollouts from one environment. Counts are totals over all ranks.

    Args:
        env: An id, `module:ID`, `module:Class`, or a function that returns an environment.
        env_kwargs: Passed to the environment.
        wrappers: Applied in order. Each is a class, its name (`TimeLimit` means Gymnasium's,
            `module.Class` your own), or `{class_path, init_args}`.
        backend: `gymnasium`, `mujoco`, `envpool`, or `auto` for the fastest that agrees.
        num_envs: Copies of the environment. The default depends on the model.
        rollout_steps: Steps that each copy takes per iteration. The default depends on the model.
        whole_episodes: If set, each copy plays this many episodes per iteration instead.
        episode_steps: If set, training episodes are cut off after this many steps, as by a time
            limit. Evaluation still plays whole ones.
        first_episode_steps: If set, they start this short, and grow evenly over the run to
            `episode_steps`, or else to the time limit.
        workers: Worker processes. The default is one per usable core, and 0 works inline.
        ray: Put the workers on Ray: `local`, `auto` or `HOST:PORT`.
        overlap: Collect the next rollout while learning from this one.
        step_timeout: Seconds after which a worker stuck in one step is replaced.
        filter_clip: Standardised observations are clipped to this size.
        filter_min_variance: The filter divides by no smaller a variance than this.
        reward_scale: Shaping: multiplies rewards.
        reward_min: Shaping: the floor of scaled rewards.
        final_reward_min: Shaping: if set, that floor moves evenly to this one over the run.
        reward_max: Shaping: the ceiling of scaled rewards.
        timeout_reward: Shaping: if set, a time limit is a terminal step with this reward.
        bootstrap_finish: Shaping: a termination with a positive reward is not terminal.
        steps: The budget of environment steps, for your own Trainer. Without it, the
            Trainer's `max_epochs` counts iterations.
        seed: For your own Trainer. The default is that of `seed_everything`, or 0.
    """

    def __init__(
        self,
        env: str | Callable[..., gym.Env],
        *,
        env_kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Any] | None = None,
        backend: str = "auto",
        num_envs: int | None = None,
        rollout_steps: int | None = None,
        whole_episodes: int | None = None,
        episode_steps: int | None = None,
        first_episode_steps: int | None = None,
        workers: int | None = None,
        ray: str | None = None,
        overlap: bool = False,
        step_timeout: float = 120.0,
        filter_clip: float = 10.0,
        filter_min_variance: float = 1e-8,
        reward_scale: float = 1.0,
        reward_min: float | None = None,
        final_reward_min: float | None = None,
        reward_max: float | None = None,
        timeout_reward: float | None = None,
        bootstrap_finish: bool = False,
        steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        given = checked("data", locals())
        super().__init__()
        self._spec = EnvSpec.of(env, env_kwargs, wrappers)
        plain = {
            "env": self._spec.name,
            "env_kwargs": self._spec.kwargs,
            "wrappers": self._spec.wrappers,
        }
        self._settings = AttributeDict(given | plain)
        if seed is None:
            self._settings.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        for key in ("reward_min", "final_reward_min"):
            if given[key] is not None and reward_max is not None and given[key] > reward_max:
                raise SettingError(f"data.{key}", f"is above data.reward_max ({reward_max})")
        if final_reward_min is not None and reward_min is None:
            raise SettingError("data.final_reward_min", "needs a data.reward_min to start from")
        if ray and workers == 0:
            raise SettingError("data.workers", "is 0, which means inline, but data.ray is set")
        self._shaping = Shaping(
            reward_scale, reward_min, reward_max, timeout_reward, bootstrap_finish, final_reward_min
        )
        # The model's run supplies these two.
        self._dataset: IterableDataset | None = None
        self._on_failure: Callable[[], None] = lambda: None

    def train_dataloader(self) -> Any:
        # The dataset yields whole minibatches, so a DataLoader would only add time.
        return self._dataset

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # the dataset moves each rollout once

    def on_exception(self, exception: BaseException) -> None:
        self._on_failure()
