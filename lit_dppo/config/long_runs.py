"""PPO's defaults that follow the budget.

Small batches learn sooner, and large ones end higher and cost less per step. They are level after
about `LONG_RUN_STEPS`.
"""

from collections.abc import Collection

from lit_dppo.config.many_copies import Algorithm, unless_declared_anew
from lit_dppo.data.settings import DataSettings
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spaces.pictures import looks_like_picture

LONG_RUN_STEPS = 250_000
LONG_RUN_MINIBATCH = 1024


def long_run_defaults(
    algorithm: Algorithm, given: Collection[str], data: DataSettings, facts: EnvFacts
) -> dict[str, object]:
    """Those that differ from the declared ones. `given` names the user's own model settings."""
    if "entropy_decay" not in algorithm.Settings.declared() or not _is_long(algorithm, data, facts):
        return {}
    values: dict[str, object] = {}
    if "entropy_weight" not in given:
        values["entropy_decay"] = True
    if "minibatch_size" not in given and data.rollout_steps is None:
        values["minibatch_size"] = LONG_RUN_MINIBATCH
    return unless_declared_anew(algorithm, values)


def _is_long(algorithm: Algorithm, data: DataSettings, facts: EnvFacts) -> bool:
    """Imitation needs many updates, pictures need memory, and many copies have their rules."""
    if (data.steps or 0) < LONG_RUN_STEPS or data["num_envs"] > algorithm.few_copies:
        return False
    groups = Observations(facts.observation_space, pictures=()).groups
    has_pictures = any(looks_like_picture(g.name, g.space, facts.stacks_frames) for g in groups)
    is_continuous = bool(Actions(facts.action_space).continuous_columns)
    return is_continuous and not (has_pictures or data.demos or data.teacher)
