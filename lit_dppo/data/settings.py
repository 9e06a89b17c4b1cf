"""The `data` settings: where experience comes from, and how much of it."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lit_dppo import settings as rules
from lit_dppo.data.demo_sources import name_of_demos
from lit_dppo.data.shaping import Shaping
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError
from lit_dppo.settings import FLAG, NUMBER, POSITIVE, BaseSettings, Rule, Setting, whole

_COUNT = whole(1).or_null()
_PATH = Rule[str](
    str | os.PathLike,
    "a path",
    lambda value: rules.TEXT.accepts(value) or isinstance(value, os.PathLike),
    os.fspath,
)
_DEMOS = Rule[str](
    str | os.PathLike | Iterable[Any],
    "a Minari dataset's id or folder, or a list of episodes",
    lambda value: (
        _PATH.accepts(value)
        or (isinstance(value, Iterable) and not isinstance(value, str | Mapping))
    ),
    name_of_demos,
)


class DataSettings(BaseSettings):
    """Counts are totals over all ranks. `config/plan.py` decides those that are null."""

    section = "data"

    env = Setting(
        rules.name_or(Callable[..., object]),
        rules.REQUIRED,
        "An id, `module:ID`, `module:Class`, `module:function`, `mjlab:TASK`, or from Python a "
        "function that returns an environment. A batched one is built with `num_envs`.",
    )
    env_kwargs = Setting(rules.MAPPING.or_null(), None, "Passed to the environment.")
    eval_env_kwargs = Setting(
        rules.MAPPING.or_null(), None, "Override `env_kwargs` in evaluation, the gate and `play`."
    )
    second_simulator = Setting(
        FLAG.or_null(),
        None,
        "Evaluate a tensor simulator's policy in a second one, of up to 64 copies. Null is true "
        "for mjlab, and with `eval_env_kwargs`.",
    )
    wrappers = Setting(
        rules.LIST.or_null(),
        None,
        "Applied in order. Each is a class, its name (`TimeLimit` means Gymnasium's, "
        "`module.Class` your own), or `{class_path, init_args}`.",
    )
    exclusive = Setting(
        FLAG,
        False,
        "At most one copy is open in a process. Each worker then holds one, and evaluation gets "
        "workers of its own.",
    )
    index_kwarg = Setting(
        rules.TEXT.or_null(),
        None,
        "An argument of the environment, or of a wrapper, that gives each open copy its own whole "
        "number, for a port or a file name. A value that you give it is where the numbers start.",
    )
    action_mask = Setting(
        FLAG,
        False,
        "Take only the discrete actions that the environment allows, by `action_mask` in a Dict "
        "observation or in `info`, or else by `action_masks()`.",
    )
    info_keys = Setting(
        rules.list_of(rules.TEXT),
        (),
        "The entries of each step's `info` that `extra_rewards` gets. Write a nested one as `a/b`.",
    )
    demos = Setting(
        _DEMOS.or_null(),
        None,
        "Demonstrations: a local Minari dataset's id or folder. From Python also a list of "
        "episodes, each a dict of `observations` (one row more), `actions`, `rewards`, "
        "`terminations` and `truncations`.",
    )
    teacher = Setting(
        _PATH.or_null(),
        None,
        "A run or a checkpoint whose policy PPO or A2C imitates on its own rollouts, in place of "
        "learning from rewards.",
    )
    backend = Setting(
        rules.one_of("auto", "gymnasium", "mujoco", "envpool"),
        "auto",
        "The simulator back end. `auto` takes the fastest that agrees with Gymnasium.",
    )
    num_envs = Setting(_COUNT, None, "Copies of the environment. Null takes the model's default.")
    rollout_steps = Setting(
        _COUNT, None, "Steps that each copy takes per iteration. Null takes the model's default."
    )
    whole_episodes = Setting(
        _COUNT, None, "If set, each copy plays this many episodes per iteration instead."
    )
    episode_steps = Setting(
        _COUNT,
        None,
        "If set, training episodes are cut off after this many steps, as by a time limit. "
        "Evaluation still plays whole ones.",
    )
    first_episode_steps = Setting(
        _COUNT,
        None,
        "If set, training episodes start this short, and grow evenly over the run to "
        "`episode_steps`, or else to the time limit.",
    )
    stagger_episodes = Setting(
        FLAG.or_null(),
        None,
        "Cut some training episodes short, so that a rollout holds starts and all later parts of "
        "an episode. Null is true where it can be for PPO, SAC and tensor simulators, and with "
        "`episode_steps`.",
    )
    workers = Setting(
        whole(0).or_null(), None, "Worker processes. Null is one per usable core; 0 works inline."
    )
    ray = Setting(
        rules.TEXT.or_null(), None, "Put the workers on Ray: `local`, `auto` or `HOST:PORT`."
    )
    overlap = Setting(
        FLAG.or_null(),
        None,
        "Collect the next rollout while learning from this one. Null is true for PPO, unless it "
        "has `whole_episodes` or a tensor simulator.",
    )
    step_timeout = Setting(
        POSITIVE, 120.0, "Seconds after which a worker stuck in one step is replaced."
    )
    filter_clip = Setting(
        POSITIVE.or_null(),
        None,
        "If set, normalised observations are clipped to this size. With null, those beyond 5 are "
        "compressed, and so stay distinct.",
    )
    filter_min_variance = Setting(
        POSITIVE.or_null(),
        None,
        "If set, observation normalisation uses at least this variance. With null, an input's "
        "size does not matter, and one that has never varied is ignored.",
    )
    normalize_rewards = Setting(
        FLAG,
        True,
        "Centre and scale the rewards for the critics, so that their offset and size do not "
        "matter. The best policy, scores and `policy.value` stay the same.",
    )
    reward_scale = Setting(POSITIVE, 1.0, "Multiplies the rewards that are learnt from.")
    reward_min = Setting(NUMBER.or_null(), None, "The floor of scaled rewards.")
    final_reward_min = Setting(
        NUMBER.or_null(), None, "If set, the floor moves evenly to this one over the run."
    )
    reward_max = Setting(NUMBER.or_null(), None, "The ceiling of scaled rewards.")
    timeout_reward = Setting(
        NUMBER.or_null(), None, "If set, a time limit is a terminal step with this reward."
    )
    bootstrap_finish = Setting(FLAG, False, "A termination with a positive reward is not terminal.")
    steps = Setting(
        _COUNT,
        None,
        "For your own Trainer: the budget of environment steps. Without it, the Trainer's "
        "`max_epochs` counts iterations.",
    )
    seed = Setting(
        rules.SEED.or_null(), None, "For your own Trainer. Null is that of `seed_everything`, or 0."
    )

    @property
    def spec(self) -> EnvSpec:
        """The environment to build."""
        return EnvSpec.of(
            self.env,
            self.env_kwargs,
            self.wrappers,
            eval_kwargs=self.eval_env_kwargs or {},
            exclusive=self.exclusive,
            index_kwarg=self.index_kwarg,
        )

    @property
    def shaping(self) -> Shaping:
        """The changes to the rewards that are learnt from."""
        limits = (self.reward_min, self.reward_max, self.timeout_reward)
        return Shaping(self.reward_scale, *limits, self.bootstrap_finish, self.final_reward_min)

    @property
    def shortens_episodes(self) -> bool:
        """Whether training episodes are cut off before the time limit."""
        return bool(self.episode_steps or self.first_episode_steps)

    @property
    def allows_second_simulator(self) -> bool:
        """Whether a tensor simulator may be built a second time in a process."""
        return not self.exclusive and self.second_simulator is not False

    def check_together(self) -> None:
        """Refuse settings that contradict each other."""
        for key in ("reward_min", "final_reward_min"):
            if None not in (self[key], self.reward_max) and self[key] > self.reward_max:
                raise SettingError(f"data.{key}", f"is above data.reward_max ({self.reward_max})")
        if self.final_reward_min is not None and self.reward_min is None:
            raise SettingError("data.final_reward_min", "needs a data.reward_min to start from")
        is_fixed = self.exclusive and self.num_envs and self.workers is not None
        if is_fixed and max(1, self.workers or 0) < (self.num_envs or 0):
            problem = f"needs a worker for each of the {self.num_envs} environments (data.num_envs)"
            raise SettingError("data.exclusive", f"{problem}, but data.workers is {self.workers}")
        if self.demos and self.teacher:
            raise SettingError("data.teacher", "cannot be used with data.demos. Choose one.")
        if self.ray and self.workers == 0:
            raise SettingError("data.workers", "is 0, which means inline, but data.ray is set")
