"""Whether a checkpoint was trained for the task that a run has now."""

from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.envs import naming
from lit_dppo.envs.spec import EnvSpec


def is_same_task(checkpoint: Checkpoint, spec: EnvSpec) -> bool:
    """A task is an environment with its arguments and wrappers, in training and in evaluation."""
    return naming.are_same(_task(EnvSpec.of(**checkpoint["env"])), _task(spec))


def _task(spec: EnvSpec) -> list[object]:
    def meaningful(arguments: dict[str, object]) -> dict[str, object]:
        """Without those that only say where the simulator is, or how to draw it."""
        ignored = (spec.index_kwarg, "render_mode")
        return {name: value for name, value in arguments.items() if name not in ignored}

    wrappers = [(each["class_path"], meaningful(each["init_args"])) for each in spec.wrappers]
    return [spec.name, meaningful(spec.kwargs), meaningful(spec.for_evaluation().kwargs), wrappers]
