"""Builds the tasks in mjlab's registry, for `--env mjlab:TASK`."""

import contextlib
import dataclasses
import io
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from lit_dppo.errors import UsageError, import_extra, suggestion, tell

_COPIES_ON_A_GPU = 4096
_COPIES_ON_A_CPU = 64  # MuJoCo Warp steps them one after another there


@dataclasses.dataclass(frozen=True)
class MjlabTask:
    """The builder of one task. Further kwargs replace entries of its config, by dotted path."""

    task: str

    @classmethod
    def find(cls, task: str) -> "MjlabTask":
        """Refuses a name that mjlab's registry lacks."""
        tasks = _registry().list_tasks()
        if task not in tasks:
            hint = suggestion(task, tasks) or f" There are: {', '.join(tasks)}."
            raise UsageError(f"mjlab has no task {task}.{hint}")
        return cls(task)

    @staticmethod
    def is_registered(task: str) -> bool:
        """Whether a module that has been imported has put it in mjlab's registry."""
        return "mjlab.tasks.registry" in sys.modules and task in _registry().list_tasks()

    @staticmethod
    def usual_copies(device: str) -> int:
        """For each rank."""
        return _COPIES_ON_A_CPU if device == "cpu" else _COPIES_ON_A_GPU

    def __call__(
        self,
        num_envs: int,
        device: str,
        render_mode: str | None = None,
        play: bool = False,
        **changes: object,
    ) -> object:
        """The task inside mjlab's own `VecEnv`. `play` takes its config for demonstrations."""
        registry = _registry()
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.rl import RslRlVecEnvWrapper

        config = registry.load_env_cfg(self.task, play=play)
        for path, value in changes.items():
            _change(config, path, value)
        config.scene.num_envs = num_envs
        learning = registry.load_rl_cfg(self.task)
        copies = f"{num_envs:,} {'copy' if num_envs == 1 else 'copies'}"
        tell(f"Building {copies} of {self.task} on {device}. New kernels take minutes to compile.")
        with contextlib.redirect_stdout(io.StringIO()):  # pages of tables
            # It draws only frames, which `play` shows in a window of its own.
            core = ManagerBasedRlEnv(config, device, render_mode and "rgb_array")
            env = RslRlVecEnvWrapper(core, learning.clip_actions)
        env.obs_groups = learning.obs_groups
        return env


def is_mjlab(core: object) -> bool:
    """Whether it is one of mjlab's environments, whoever has built it."""
    module = sys.modules.get("mjlab.envs")
    return module is not None and isinstance(core, module.ManagerBasedRlEnv)


def export_metadata(core: Any) -> dict[str, object]:
    """What each entry of an observation and an action means, and all that mjlab's exports say."""
    from mjlab.envs.mdp.actions import JointPositionAction
    from mjlab.rl.exporter_utils import get_base_metadata

    observations = core.observation_manager
    actions = {
        name: core.action_manager.get_term(name) for name in core.action_manager.active_terms
    }
    metadata = {
        "control_period": core.step_dt,
        "observation_terms": {
            group: [
                {"name": name, "shape": [int(size) for size in shape]}
                for name, shape in zip(names, observations.group_obs_term_dim[group], strict=True)
            ]
            for group, names in observations.active_terms.items()
        },
        "action_terms": [_action_term(name, term) for name, term in actions.items()],
    }
    has_servos = isinstance(actions.get("joint_pos"), JointPositionAction)
    if has_servos and "robot" in core.scene.entities and "actor" in observations.active_terms:
        metadata |= get_base_metadata(core, run_path="")
        del metadata["run_path"]
        metadata["observation_terms_clip"] = [*map(_finite, metadata["observation_terms_clip"])]
    return metadata


def _action_term(name: str, term: Any) -> dict[str, object]:
    """A target is `offset + scale * action`, within any `clip`, which is by name pattern."""
    described = {"name": name, "type": type(term).__name__, "size": term.action_dim}
    if hasattr(term, "target_names"):
        described["targets"] = list(term.target_names)
        for key in ("scale", "offset"):
            value = getattr(term, key)
            is_number = isinstance(value, int | float)
            described[key] = [value] * term.action_dim if is_number else value[0].tolist()
    if clip := getattr(term.cfg, "clip", None):
        described["clip"] = {pattern: _finite(limits) for pattern, limits in clip.items()}
    return described


def _finite(limits: Iterable[float]) -> list[float | None]:
    """JSON has no infinity."""
    return [limit if math.isfinite(limit) else None for limit in limits]


def _registry() -> Any:
    import_extra("mjlab", "mjlab")
    import warp
    from mjlab.tasks import registry

    warp.config.log_level = warp.LOG_WARNING  # or it prints a line for each kernel
    return registry


def _change(config: object, path: str, value: object) -> None:
    """A mapping changes only the entries that it names."""
    *parents, last = path.split(".")
    owner = config
    for step in parents:
        owner = _entries(owner, step, path)[step]
    entries = _entries(owner, last, path)
    old = entries[last]
    if (
        isinstance(value, Mapping)
        and value
        and (dataclasses.is_dataclass(old) or (old and isinstance(old, dict)))
    ):
        for key, inner in value.items():
            _change(config, f"{path}.{key}", inner)
    elif path == "scene.num_envs":
        raise UsageError("scene.num_envs comes from data.num_envs, and not from the kwargs")
    else:
        entries[last] = (
            tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value
        )


def _entries(owner: object, name: str, path: str) -> dict[str, Any]:
    entries = vars(owner) if dataclasses.is_dataclass(owner) else owner
    known = list(entries) if isinstance(entries, dict) else []
    if not isinstance(entries, dict) or name not in entries:
        hint = suggestion(name, known) or (f" There are: {', '.join(known)}." if known else "")
        raise UsageError(f"the task's config has no {name}, which the kwarg {path} names.{hint}")
    return entries
