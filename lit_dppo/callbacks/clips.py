"""Logs a clip of the current policy to TensorBoard."""

import io

from tensorboard.compat.proto.summary_pb2 import Summary

from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.policy import Policy
from lit_dppo.deploy.video import film, open_for_filming, write_gif
from lit_dppo.runtime.run import Run
from lit_dppo.runtime.tensorboard import boards

_CLIP_SECONDS = 8


def require_clips(run: Run) -> None:
    """Fail now, not at the first evaluation, if nothing can be rendered."""
    open_for_filming(run.data.spec).close()


def log_clip(run: Run) -> None:
    checkpoint = run.checkpoint(with_callbacks=False)  # on every rank, as it calls the user's hooks
    if not boards(run):
        return
    policy, gif = Policy(LoadedModel(checkpoint)), io.BytesIO()
    with open_for_filming(run.data.spec) as env:
        max_steps = int(_CLIP_SECONDS * env.metadata.get("render_fps", 30))
        width, height = write_gif(film(env, policy, [0], max_steps, fps=10), gif)
    # `add_video` would need moviepy only to make this same GIF.
    image = Summary.Image(height=height, width=width, encoded_image_string=gif.getvalue())
    summary = Summary(value=[Summary.Value(tag="eval/clip", image=image)])
    for board in boards(run):
        board.experiment.file_writer.add_summary(summary, run.progress.env_steps)
