"""PPO's defaults that follow the budget.

Small batches learn sooner, and large ones end higher and cost less per step. They are level after
about `LONG_RUN_STEPS`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from lit_dppo.config.many_copies import Algorithm, unless_declared_anew
from lit_dppo.data.settings import DataSettings
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.networks.reading import find_pictures
from lit_dppo.settings import AUTO

LONG_RUN_STEPS = 250_000
LONG_RUN_MINIBATCH = 1024
LONG_RUN_VALUE_LAMBDA = 0.97


def long_run_defaults(
    algorithm: Algorithm,
    settings: Mapping[str, Any],
    given: Collection[str],
    data: DataSettings,
    facts: EnvFacts,
) -> dict[str, object]:
    """Those that differ from the declared ones. `given` names the user's own model settings."""
    is_long = (data.steps or 0) >= LONG_RUN_STEPS and "entropy_decay" in settings
    if not is_long or not Actions(facts.action_space).continuous_columns:
        return {}
    # Imitation needs many updates, pictures need memory, and many copies have their own rules.
    has_pictures = find_pictures(facts, settings["picture_keys"], settings["encoder"])
    if data.demos or data.teacher or has_pictures or data["num_envs"] > algorithm.few_copies:
        return {}
    values: dict[str, object] = {}
    if "entropy_weight" not in given:
        values["entropy_decay"] = True
    if "minibatch_size" not in given and data.rollout_steps is None:
        values["minibatch_size"] = LONG_RUN_MINIBATCH
    if settings["gae_lambda"] == AUTO and settings["final_gamma"] is not None:
        # Over a long horizon, targets that soon bootstrap pile up the critic's own errors.
        values["value_lambda"] = LONG_RUN_VALUE_LAMBDA
    return unless_declared_anew(algorithm, values)
