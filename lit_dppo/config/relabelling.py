"""Decides `model.hindsight`, and what a run says about it."""

from collections.abc import Mapping
from typing import Any

from lit_dppo.data.settings import DataSettings
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.goals import DESIRED
from lit_dppo.errors import SettingError
from lit_dppo.networks.readers import choose_keys
from lit_dppo.settings import AUTO

Values = Mapping[str, Any]

_USUAL_SHARE = 0.8


def hindsight_share(settings: Values, facts: EnvFacts) -> float:
    """A share that the user has set is refused where it cannot be kept."""
    obstacle = _obstacle(settings, facts)
    if settings["hindsight"] == AUTO:
        return 0.0 if obstacle else _USUAL_SHARE
    if obstacle:
        raise SettingError("model.hindsight", f"cannot be used: {obstacle}. Set it to 0.")
    return settings["hindsight"]


def _obstacle(settings: Values, facts: EnvFacts) -> str | None:
    if not facts.goals:
        return "the environment lacks achieved_goal, desired_goal or compute_reward"
    readers = choose_keys(facts, [], settings["actor_keys"], settings["critic_keys"], None)
    for reader, keys in readers.items():
        if keys and DESIRED not in keys:
            return f"model.{reader}_keys leaves out {DESIRED}"
    return facts.goals.obstacle


def goal_notice(settings: Values, facts: EnvFacts, data: DataSettings) -> str:
    """A line for the start of a run, where the environment has goals."""
    if not facts.goals or data.teacher:
        return ""
    if settings.get("hindsight") == 0:
        return "Goals are not relabelled in hindsight, as model.hindsight is 0."
    if "hindsight" not in settings:
        return (
            "This environment has goals. With --model SAC, they are relabelled in hindsight, "
            "which learns far sooner from sparse rewards."
        )
    if share := hindsight_share(settings, facts):
        return (
            f"Hindsight: {share:.0%} of each minibatch is relabelled with a goal that was "
            "achieved later in its episode (see model.hindsight)."
        )
    return f"Goals are not relabelled in hindsight, as {_obstacle(settings, facts)}."
