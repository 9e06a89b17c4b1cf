"""Decides every setting of a run, before anything is built. These functions change nothing.

A setting takes the first value of these:

1. the user's, from a flag, a config file, a recipe or a constructor;
2. the checkpoint's, where the run goes on from one;
3. its rule in this file, if it is `auto` (or for rollouts, null);
4. its rule for demonstrations or a teacher, in `many_copies.py` for a large `data.num_envs`, or in
   `long_runs.py` for a large budget;
5. the default in its `Setting` declaration: in `data/settings.py`, or for the model in its own file
   under `algorithms/`, beside `default_steps`, `default_num_envs` and `default_rollout_steps`.

The user's sources are merged before this, in `request.py`.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.config.long_runs import long_run_defaults
from lit_dppo.config.many_copies import Algorithm, model_defaults, unless_declared_anew
from lit_dppo.config.relabelling import goal_notice, hindsight_share
from lit_dppo.data.limits import can_stagger, check_rollouts
from lit_dppo.data.settings import DataSettings
from lit_dppo.envs.backends.capabilities import CAPABILITIES, Capabilities
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.goals import Goals
from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.envs.mirror import Mirror
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError
from lit_dppo.redaction import overridden
from lit_dppo.rollout.backends import choose_backend
from lit_dppo.rollout.messages import EvaluatesIn
from lit_dppo.settings import AUTO

Values = Mapping[str, Any]

DEFAULT_LR = 1.5e-3
DEFAULT_KL = 0.03
DEFAULT_GAMMA = 0.99
DEFAULT_FINAL_GAMMA = 0.997  # much less, and Hopper falls; more, and Ant turns timid
N_STEP_SECONDS = 0.025  # over shorter horizons, the critics' error exceeds an action's effect
_LOG_STD_SECONDS = 0.02, 0.05  # the steps for which `log_std_init` is each of these:
_LOG_STD_INIT = -0.5, -1.0
_STUDENT_EPOCHS = 8
_ROLLOUT_KEYS = ("num_envs", "rollout_steps", "overlap", "stagger_episodes")
# A resume that changes one of the settings on the right decides the one on the left anew.
_FOLLOWS = {
    "rollout_steps": ("num_envs",),
    "overlap": ("whole_episodes",),
    "stagger_episodes": (
        *("num_envs", "rollout_steps", "timeout_reward"),
        *("whole_episodes", "episode_steps", "first_episode_steps"),
    ),
}
_NEVER_INHERITED = ("steps", "workers", "ray")  # the budget and the machine are each fit's own


@dataclasses.dataclass(frozen=True)
class Stored:
    """What a run takes from a checkpoint, where the user has said nothing.

    Attributes:
        model: Settings of the model.
        data: Settings of the data.
        automatic: Those that a rule decided in that run, as dotted keys.
        keeps_normalizer: Its weights have learnt from a normalising wrapper's outputs.
        unchecked: It took its wrappers and its autoreset mode on trust.
        inheritance: What its policy needs of a task.
        is_asymmetric: The run starts from, or imitates, what was made without `symmetry`.
    """

    model: Values = dataclasses.field(default_factory=dict)
    data: Values = dataclasses.field(default_factory=dict)
    automatic: frozenset[str] = frozenset()
    keeps_normalizer: bool = False
    unchecked: bool = False
    inheritance: Inheritance = dataclasses.field(default_factory=Inheritance)
    is_asymmetric: bool = False

    @classmethod
    def of_model(cls, checkpoint: Checkpoint) -> "Stored":
        """A loaded or trained model that is fitted again keeps its own settings."""
        env = checkpoint["env"]
        return cls(
            model=checkpoint["hyper_parameters"],
            automatic=frozenset(checkpoint["automatic"]),
            keeps_normalizer=env["keeps_normalizer"],
            unchecked=env["unchecked"],
            inheritance=Inheritance(**env["inheritance"]),
            is_asymmetric=checkpoint["hyper_parameters"].get("symmetry") is not True,
        )

    @classmethod
    def of_run(cls, checkpoint: Checkpoint, reset: Collection[str] = ()) -> "Stored":
        """A resume keeps the data's settings too. `reset` are dotted keys to decide anew."""
        stored = cls.of_model(checkpoint)
        model = {k: v for k, v in stored.model.items() if f"model.{k}" not in reset}
        data = {k: v for k, v in checkpoint["data"].items() if f"data.{k}" not in reset}
        data = {k: v for k, v in data.items() if k not in _NEVER_INHERITED}
        return dataclasses.replace(stored, model=model, data=data)

    @classmethod
    def of_shape(cls, checkpoint: Checkpoint, algorithm: Algorithm) -> "Stored":
        """Fine-tuning keeps only the settings that shape the networks."""
        saved = checkpoint["hyper_parameters"]
        fixed = [name for name, setting in algorithm.Settings.declared().items() if setting.fixed]
        shape = {name: saved[name] for name in fixed if name in saved and name != "optimizer"}
        stored = cls.of_model(checkpoint)
        return cls(
            shape,
            keeps_normalizer=stored.keeps_normalizer,
            inheritance=stored.inheritance.for_fine_tuning(),
            is_asymmetric=stored.is_asymmetric,
        )


@dataclasses.dataclass(frozen=True)
class Plan:
    """The values that a run uses.

    Attributes:
        model: Every declared setting of the model.
        data: Every setting of the data. It is read-only.
        spec: The environment to build.
        backend: The name of the simulator back end.
        automatic: The settings that a rule decided, as dotted keys.
        mirror: The task's, if the networks are to be kept symmetric.
        evaluates_in: What the policy is judged in.
        goals: The environment's, if they are to be relabelled.
        goal_notice: A line for the start of a run, where the environment has goals.
    """

    model: Values
    data: DataSettings
    spec: EnvSpec
    backend: str
    automatic: frozenset[str]
    mirror: Mirror | None = None
    evaluates_in: EvaluatesIn = "own_copies"
    goals: Goals | None = None
    goal_notice: str = ""

    @property
    def capabilities(self) -> Capabilities:
        """What the back end can do."""
        return CAPABILITIES[self.backend]


def make_plan(
    algorithm: Algorithm, model: Values, data: Values, facts: EnvFacts, stored: Stored
) -> Plan:
    """`model` and `data` hold only what the user gave."""
    size = len(Actions(facts.action_space).continuous_columns)
    rollouts = data_before_environment(algorithm, data, stored)
    scaled = model_defaults(algorithm, rollouts["num_envs"], rollouts.rollout_steps)
    settings = model_before_environment(algorithm, model, stored)
    long_run = long_run_defaults(algorithm, settings, model, rollouts, facts)
    scaled |= long_run | _guided_defaults(algorithm, rollouts)
    settings |= {k: v for k, v in scaled.items() if k not in model and k not in stored.model}
    settings = _fill(settings, AUTO, _model_rules(size, facts.step_seconds))
    if settings.get("symmetry"):
        settings["symmetry"] = _has_symmetry(algorithm, settings, facts, stored)
    notice = goal_notice(settings, facts, rollouts)
    if settings.get("hindsight"):
        settings["hindsight"] = hindsight_share(settings, facts)
    spec = spec_of(rollouts, stored)
    backend = choose_backend(
        spec, facts, rollouts.backend, rollouts.action_mask, needs_info=bool(rollouts.info_keys)
    )
    # A categorical policy that is updated often stops trying an action before it has paid off.
    samples = 2048 if "minibatch_size" in long_run or not size else 1024
    rollouts = _rollout_rules(algorithm, rollouts, samples, CAPABILITIES[backend], facts)
    check_rollouts(rollouts, CAPABILITIES[backend], facts)
    return Plan(
        MappingProxyType(settings),
        DataSettings.viewing(MappingProxyType(dict(rollouts))),
        spec,
        backend,
        _automatic(algorithm, model, data, stored),
        facts.mirror if settings.get("symmetry") else None,
        _evaluates_in(rollouts, facts),
        facts.goals if settings.get("hindsight") else None,
        notice,
    )


def model_before_environment(
    algorithm: Algorithm, given: Values, stored: Stored | None = None
) -> dict[str, Any]:
    """The model's settings, with `auto` left only where the environment decides."""
    stored = stored or Stored()
    defaults = algorithm.Settings.defaults()
    inherited = {name: value for name, value in stored.model.items() if name in defaults}
    values = defaults | inherited | dict(given)
    has_own_rate = (
        given.get("lr") is not None
        or given.get("critic_lr") is not None
        or given.get("target_kl") is not None
        or given.get("lr_schedule") == "constant"
    )
    if has_own_rate and "model.adaptive_kl" in _automatic(algorithm, given, {}, stored):
        values["adaptive_kl"] = None  # a rate that the user chose is used as it is
    if "gamma" in given and "model.final_gamma" in _automatic(algorithm, given, {}, stored):
        values["final_gamma"] = None  # and so is a discount
    rules = {"lr": DEFAULT_LR, "gamma": DEFAULT_GAMMA}
    # An unbounded critic guesses wildly at rare states, and so teaches the actor to avoid them.
    return _fill(values, AUTO, rules | {"layer_norm": values["activation"] != "tanh"})


def data_before_environment(algorithm: Algorithm, given: Values, stored: Stored) -> DataSettings:
    """The data's settings, with enough decided to build the environment."""
    chosen = {k: v for k, v in given.items() if v is not None or k not in _ROLLOUT_KEYS}
    inherited = dict(stored.data)
    changed = {key for key, value in chosen.items() if value != inherited.get(key)}
    for key, followed in _FOLLOWS.items():
        if f"data.{key}" in stored.automatic and changed.intersection(followed):
            inherited.pop(key, None)
    for key in ("env_kwargs", "eval_env_kwargs"):
        if key in chosen:
            chosen[key] = overridden(inherited.get(key), chosen[key])
    data = DataSettings.of(inherited | chosen)
    data.check_together()
    rules = {"num_envs": algorithm.default_num_envs, "seed": 0}
    if data.exclusive and data.workers is not None:
        rules["num_envs"] = max(1, data.workers)
    if not algorithm.adapts_rollouts:
        rules["rollout_steps"] = algorithm.default_rollout_steps
    return DataSettings(_fill(data, None, rules))


def undecided_keys(model: Values, data: Values) -> set[str]:
    """Those that are set to `auto`, or for rollouts to null, as dotted keys."""
    keys = {f"model.{name}" for name, value in model.items() if value == AUTO}
    return keys | {f"data.{key}" for key in _ROLLOUT_KEYS if key in data and data[key] is None}


def spec_of(data: DataSettings, stored: Stored) -> EnvSpec:
    """The environment, built as the stored weights expect it."""
    return dataclasses.replace(
        data.spec,
        keeps_normalizer=stored.keeps_normalizer,
        unchecked=stored.unchecked,
        inheritance=dataclasses.asdict(stored.inheritance),
    )


def _model_rules(continuous_actions: int, step_seconds: float | None) -> dict[str, object]:
    """PPO's settings follow the actions, and its noise and SAC's `n_step` a step's length."""
    steps = N_STEP_SECONDS / step_seconds if step_seconds else 2
    rules: dict[str, object] = {"n_step": max(1, round(min(3, steps)))}
    # Noise that is held for longer throws a robot about more, and may leave it on its back.
    log_std = np.interp(step_seconds or 0, _LOG_STD_SECONDS, _LOG_STD_INIT)
    rules["log_std_init"] = round(float(log_std), 2)
    if continuous_actions:
        entropy_weight = 0.024 / continuous_actions  # the entropy is a sum over them
        rules.update(gae_lambda=0.88, entropy_weight=entropy_weight, adaptive_kl=DEFAULT_KL)
        rules.update(final_gamma=DEFAULT_FINAL_GAMMA)
    else:
        # A near-deterministic policy has almost no KL, so the rate would rise until it diverged.
        rules.update(gae_lambda=0.95, entropy_weight=0.01, adaptive_kl=None, final_gamma=None)
    return rules


def _guided_defaults(algorithm: Algorithm, data: DataSettings) -> dict[str, object]:
    """Those that differ with demonstrations or a teacher, unless a subclass declares its own."""
    own = algorithm.Settings.defaults()
    values: dict[str, object] = {}
    if data.demos and "replay_size" in own:
        values["layer_norm"] = True  # or the critics overrate actions that no demonstration took
    if data.teacher and "epochs" in own:
        values["epochs"] = _STUDENT_EPOCHS  # labels do not go stale, as advantages do
    return unless_declared_anew(algorithm, values)


def _has_symmetry(algorithm: Algorithm, settings: Values, facts: EnvFacts, stored: Stored) -> bool:
    """`true` is refused where it cannot be kept. `auto` also avoids code that is the user's."""
    is_plain = not (settings["recurrent"] or settings["shared_trunk"] or settings["encoder"])
    obstacle = None
    if not facts.mirror:
        obstacle = (
            "a legged task whose left and right sides are alike, with no held command, no "
            "wrappers, and no observe or apply_actions of your own"
        )
    elif not is_plain or settings["distribution"] != "gaussian":
        obstacle = "a gaussian actor and a separate critic, without memory or an encoder"
    elif stored.is_asymmetric:
        obstacle = (
            "new weights or ones that were trained with it, likewise any teacher, and no demos"
        )
    if settings["symmetry"] == AUTO:
        is_ours = type(algorithm).__module__.startswith("lit_dppo.")
        return not obstacle and is_ours and bool(facts.mirror and facts.mirror.is_certain)
    if obstacle:
        raise SettingError("model.symmetry", f"needs {obstacle}. Set it to false.")
    return True


def _rollout_rules(
    algorithm: Algorithm,
    data: DataSettings,
    samples: int,
    backend: Capabilities,
    facts: EnvFacts,
) -> DataSettings:
    enough = math.ceil(samples / data["num_envs"])
    rollout_steps = data.rollout_steps or max(algorithm.default_rollout_steps, enough)
    adapts = algorithm.adapts_rollouts and not data.whole_episodes
    wants_stagger = algorithm.staggers_episodes and not data.whole_episodes
    wants_stagger |= backend.runs_in_learner
    can_cut = can_stagger(backend, facts) and data.timeout_reward is None
    # Workers find a limit that is not declared, but a tensor simulator's clocks need it at once.
    limit = facts.episode_limit or (0 if backend.runs_in_learner else math.inf)
    has_long_episodes = limit > rollout_steps and data["num_envs"] > 1
    staggers = wants_stagger and can_cut and has_long_episodes
    rules = {
        "rollout_steps": rollout_steps,
        "overlap": adapts and not backend.runs_in_learner,
        "stagger_episodes": data.shortens_episodes or staggers,
    }
    return DataSettings(_fill(data, None, rules))


def _evaluates_in(data: DataSettings, facts: EnvFacts) -> EvaluatesIn:
    """Some simulators hang when they are built twice, so only mjlab's is unasked."""
    simulator = facts.simulator
    if not simulator or data.second_simulator or data.eval_env_kwargs:
        return "own_copies"
    if simulator.is_mjlab and data.allows_second_simulator:
        return "own_copies"
    return "training_simulator" if simulator.can_save else "training_episodes"


def _fill(values: Values, undecided: str | None, rules: Values) -> dict[str, Any]:
    return {
        name: rules.get(name, value) if value == undecided else value
        for name, value in values.items()
    }


def _automatic(algorithm: Algorithm, model: Values, data: Values, stored: Stored) -> frozenset[str]:
    """An inherited value counts as the user's if it was theirs in the stored run."""
    ruled = [name for name, value in algorithm.Settings.defaults().items() if value == AUTO]
    keys = {f"model.{name}" for name in ruled if name not in model}
    keys |= {f"data.{name}" for name in _ROLLOUT_KEYS if data.get(name) is None}
    inherited = {f"model.{name}" for name in stored.model} | {f"data.{k}" for k in stored.data}
    return frozenset(keys - (inherited - stored.automatic))
