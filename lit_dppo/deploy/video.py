"""Watching a policy, in a window or in a file."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image

from lit_dppo.checkpoint.files import replacing
from lit_dppo.deploy.policy import Policy
from lit_dppo.envs import rendering
from lit_dppo.envs.explaining import explain
from lit_dppo.envs.games import GameCopy
from lit_dppo.envs.seeds import keeping_globals, seed_globals
from lit_dppo.envs.spaces.masks import allows_nothing
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.tensor.simulator import TensorSimulator
from lit_dppo.envs.tensor.view import TensorView
from lit_dppo.errors import RunError, UsageError, import_extra, tell
from lit_dppo.rollout import stability

_GIF_WIDTH = 320


class Film(NamedTuple):
    """Frames that are rendered as they are read, and the rate at which they play in real time."""

    frames: Iterator[np.ndarray]
    fps: float


def perform(
    copy: GameCopy, policy: Policy, seeds: Sequence[int], max_steps: int, report: bool = False
) -> Iterator[None]:
    """Play one episode per seed, and yield before each step."""
    for seed in seeds:
        seed_globals(seed)
        observation = copy.reset(seed)
        policy.reset()
        score = 0.0
        steps = 0
        has_ended = False
        while steps < max_steps and not has_ended:
            yield
            mask = copy.mask() if policy._architecture.masked else None
            if mask is not None and allows_nothing(mask, copy.masks.actions):
                raise RunError(f"{copy.name}'s action mask allows nothing at step {steps}")
            outcome = copy.step(policy.act(observation, mask=mask))
            if outcome is None:
                tell(f"Warning: {stability.notice(copy.name)}")
                has_ended = True
                break
            observation = outcome.observation
            score += outcome.reward
            steps += 1
            has_ended = outcome.terminated or outcome.truncated
            if copy.begins_life:
                policy.reset()
        if report:
            note = "" if has_ended else ", so far: the episode was cut off (see --max-steps)"
            tell(f"return {score:,.1f} in {steps:,} steps{note}")


@contextlib.contextmanager
def watching(
    spec: EnvSpec, render_mode: str, number: int = 0, simulator: TensorSimulator | None = None
) -> Iterator[GameCopy]:
    """Open an environment, or show a `simulator` that is open already.

    Afterwards, it restores the working directory and the global generators.
    """

    def build() -> gym.Env:
        if simulator:
            view = TensorView(simulator)
            if render_mode == "human" and view.render_mode == "rgb_array":
                import_extra("pygame", "video")
                return gym.wrappers.HumanRendering(view)
            return view
        env = spec.open_or_explain(number, render_mode=render_mode).env
        _follow_the_robot(env, spec)
        return env

    with contextlib.chdir(os.getcwd()), keeping_globals():
        seed_globals(0)
        with GameCopy(build(), spec.name, build) as copy:
            yield copy


def _follow_the_robot(env: gym.Env, spec: EnvSpec) -> None:
    """Gymnasium's default MuJoCo camera stands still, and a good policy soon runs out of view."""
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and not {"camera_id", "camera_name", "default_camera_config"} & spec.kwargs.keys():
        import mujoco

        camera = mujoco.mj_name2id(renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        if camera >= 0 and renderer.camera_id == -1:
            renderer.camera_id = camera  # for recording; a window reads default_cam_config
            renderer.default_cam_config = {
                "type": mujoco.mjtCamera.mjCAMERA_FIXED,
                "fixedcamid": camera,
            }


@contextlib.contextmanager
def filming(
    spec: EnvSpec, number: int = 0, simulator: TensorSimulator | None = None
) -> Iterator[GameCopy]:
    """As `watching`, for recording. It fails at once if no frame can be drawn."""
    if simulator:
        metadata = TensorView(simulator).metadata
    else:
        with contextlib.chdir(os.getcwd()), spec.open_or_explain(number) as copy:
            metadata = copy.env.metadata
    if "rgb_array" not in metadata.get("render_modes", []):
        raise UsageError(f"{spec.name} cannot be filmed: it has no rgb_array render mode")
    rendering.choose_renderer()
    if not rendering.has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with watching(spec, "rgb_array", number, simulator) as copy:
        try:
            copy.reset(seed=0)
            copy.env.render()
        except Exception as error:
            is_setup = (
                isinstance(error, gym.error.DependencyNotInstalled) or rendering.lacks_renderer()
            )
            kind = UsageError if is_setup else RunError
            raise kind(f"{spec.name} cannot be drawn: {explain(error)}") from error
        yield copy


def film(
    copy: GameCopy,
    policy: Policy,
    seeds: Sequence[int],
    max_steps: int,
    fps: float,
    report: bool = False,
) -> Film:
    """Frames in real time, at about `fps`. Rendering is the slow part, so the rest are skipped."""
    steps_per_second = copy.env.metadata.get("render_fps") or 30
    stride = max(1, round(steps_per_second / fps))
    steps = enumerate(perform(copy, policy, seeds, max_steps, report))
    frames = (np.array(copy.env.render()) for step, _ in steps if step % stride == 0)
    return Film(frames, steps_per_second / stride)


def write_video(film: Film, path: Path) -> None:
    """Write a GIF or an MP4, by the suffix. The file appears only once it is complete."""
    with replacing(path) as partial:
        if path.suffix.lower() == ".gif":
            write_gif(film, partial)
        else:
            _write_mp4(film, partial)


def write_gif(film: Film, target: Path | IO[bytes]) -> tuple[int, int]:
    """Write a small, looping GIF, and return its width and height."""
    images = [Image.fromarray(frame) for frame in film.frames]
    for image in images:
        image.thumbnail((_GIF_WIDTH, 4 * _GIF_WIDTH))
    duration = 1000 / film.fps
    images[0].save(
        target, "GIF", save_all=True, append_images=images[1:], duration=duration, loop=0
    )
    return images[0].size


def _write_mp4(film: Film, path: Path) -> None:
    ffmpeg = import_extra("imageio_ffmpeg", "video")
    writer = None
    for frame in film.frames:
        height, width = (size - size % 2 for size in frame.shape[:2])  # H.264 needs even sizes
        if writer is None:
            options = {"fps": film.fps, "macro_block_size": 1, "output_params": ["-f", "mp4"]}
            # With the prefix, no file name can be taken for an option or a protocol.
            writer = ffmpeg.write_frames(f"file:{path}", (width, height), **options)
            writer.send(None)
        writer.send(np.ascontiguousarray(frame[:height, :width, :3]))
    if writer:
        writer.close()
