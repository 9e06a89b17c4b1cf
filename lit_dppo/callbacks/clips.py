"""Logs a clip of the current policy to TensorBoard."""

import io

from lightning.pytorch.utilities import rank_zero_only
from tensorboard.compat.proto.summary_pb2 import Summary

from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.policy import Policy
from lit_dppo.deploy.video import film, filming, write_gif
from lit_dppo.envs.backends.capabilities import CAPABILITIES
from lit_dppo.errors import SettingError
from lit_dppo.runtime.run import Run
from lit_dppo.runtime.tensorboard import boards

_CLIP_SECONDS = 8


def require_clips(run: Run) -> None:
    """Fail now, not at the first evaluation, if nothing can be rendered."""
    if CAPABILITIES[run.backend].runs_in_learner:
        raise SettingError("Evaluation.video", "would need a second simulator. Use play instead.")
    if run.data.exclusive and run.data.workers == 0:
        raise SettingError("Evaluation.video", "needs workers, because data.exclusive is set")
    with filming(run.data.spec.for_evaluation(), _copy_number(run)):
        pass


def _copy_number(run: Run) -> int:
    """The filmed copy's index, which comes after those of training's and evaluation's copies."""
    return 2 * run.data["num_envs"] + vars(rank_zero_only)["rank"]


def log_clip(run: Run) -> None:
    """Films a few seconds of one episode. Every rank must call it."""
    checkpoint = run.checkpoint(with_callbacks=False)  # on every rank, as it calls the user's hooks
    if not boards(run):
        return
    model = LoadedModel(checkpoint)
    gif = io.BytesIO()
    with filming(model.env, _copy_number(run)) as copy:
        max_steps = int(_CLIP_SECONDS * (copy.env.metadata.get("render_fps") or 30))
        width, height = write_gif(film(copy, Policy(model), [0], max_steps, fps=10), gif)
    # `add_video` would need moviepy only to make this same GIF.
    image = Summary.Image(height=height, width=width, encoded_image_string=gif.getvalue())
    summary = Summary(value=[Summary.Value(tag="eval/clip", image=image)])
    for board in boards(run):
        board.experiment.file_writer.add_summary(summary, run.progress.env_steps)
