"""What a batched simulator cannot do, refused by name."""

from lit_dppo.data.settings import DataSettings
from lit_dppo.errors import SettingError

_NEED_A_RESET = ("whole_episodes", "episode_steps", "first_episode_steps", "stagger_episodes")
_NEED_WORKERS = ("workers", "ray", "overlap")


def check_batched(settings: DataSettings, kind: str) -> None:
    if kind not in ("vector", "tensor"):
        return
    for key in (key for key in _NEED_A_RESET if settings[key]):
        problem = f"needs copies that can be stopped one by one, but {settings.env} is batched"
        raise SettingError(f"data.{key}", f"{problem}. Set it to null.")
    if kind == "vector":
        return
    for key in (key for key in _NEED_WORKERS if settings[key]):
        problem = f"does not apply to {settings.env}, which runs in the learner's own process"
        raise SettingError(f"data.{key}", f"{problem}. Use --devices for more simulators.")
    if settings.exclusive and settings.eval_env_kwargs:
        raise SettingError(
            "data.eval_env_kwargs", "needs a second simulator, despite data.exclusive"
        )
