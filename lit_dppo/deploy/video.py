"""Watching a policy, in a window or in a file."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image

from lit_dppo.checkpoint.files import replacing
from lit_dppo.deploy.policy import Policy
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import RunError, UsageError, import_extra, install_hint, tell

_GIF_WIDTH = 320
_RENDERER_TEST = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8)"


class Film(NamedTuple):
    frames: Iterator[np.ndarray]
    fps: float


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def perform(
    env: gym.Env, policy: Policy, seeds: Sequence[int], max_steps: int, report: bool = False
) -> Iterator[None]:
    """Plays one episode per seed, and yields before each step."""
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        policy.reset()
        score, steps, ended = 0.0, 0, False
        while not ended and steps < max_steps:
            yield
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            score, steps, ended = score + float(reward), steps + 1, terminated or truncated
        if report:
            tell(f"return {score:,.1f} in {steps:,} steps")


def open_for_watching(spec: EnvSpec, render_mode: str) -> gym.Env:
    """Gymnasium's default MuJoCo camera stands still, and a good policy soon runs out of view."""
    env = spec.make_or_explain(render_mode=render_mode)
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and not {"camera_id", "camera_name", "default_camera_config"} & spec.kwargs.keys():
        import mujoco

        camera = mujoco.mj_name2id(renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        if camera >= 0 and renderer.camera_id == -1:
            renderer.camera_id = camera  # for frames; a window reads the next
            renderer.default_cam_config = {
                "type": mujoco.mjtCamera.mjCAMERA_FIXED,
                "fixedcamid": camera,
            }
    return env


def open_for_filming(spec: EnvSpec) -> gym.Env:
    with spec.make_or_explain() as env:
        if "rgb_array" not in env.metadata.get("render_modes", []):
            raise UsageError(f"{spec.name} cannot be filmed: it has no rgb_array render mode")
        uses_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        if uses_mujoco and "MUJOCO_GL" not in os.environ:
            os.environ["MUJOCO_GL"] = _working_renderer()
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = open_for_watching(spec, "rgb_array")
    try:
        env.reset(seed=0)
        env.render()
    except gym.error.DependencyNotInstalled:
        raise UsageError(
            f"drawing {spec.name} needs the video extra. {install_hint('video')}"
        ) from None
    except Exception as error:
        raise RunError(f"{spec.name} cannot be drawn: {type(error).__name__}: {error}") from error
    return env


def film(
    env: gym.Env,
    policy: Policy,
    seeds: Sequence[int],
    max_steps: int,
    fps: float,
    report: bool = False,
) -> Film:
    """Frames in real time, at about `fps`. Rendering is the slow part, so the rest are skipped."""
    steps_per_second = env.metadata.get("render_fps") or 30
    stride = max(1, round(steps_per_second / fps))
    steps = enumerate(perform(env, policy, seeds, max_steps, report))
    frames = (np.array(env.render()) for step, _ in steps if step % stride == 0)
    return Film(frames, steps_per_second / stride)


def write_video(film: Film, path: Path) -> None:
    with replacing(path) as partial:
        if path.suffix.lower() == ".gif":
            write_gif(film, partial)
        else:
            _write_mp4(film, partial)


def write_gif(film: Film, target: Path | IO[bytes]) -> tuple[int, int]:
    """Gives the width and height."""
    images = [Image.fromarray(frame) for frame in film.frames]
    for image in images:
        image.thumbnail((_GIF_WIDTH, 4 * _GIF_WIDTH))
    options = {
        "save_all": True,
        "append_images": images[1:],
        "duration": 1000 / film.fps,
        "loop": 0,
    }
    images[0].save(target, "GIF", **options)
    return images[0].size


def _write_mp4(film: Film, path: Path) -> None:
    ffmpeg: Any = import_extra("imageio_ffmpeg", "video")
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


def _working_renderer() -> str:
    """Tried in other processes, because a failed OpenGL set-up cannot be undone."""
    for name in ("egl", "osmesa"):
        environment = os.environ | {"MUJOCO_GL": name, "PYOPENGL_PLATFORM": name}
        command = [sys.executable, "-P", "-c", _RENDERER_TEST]
        if subprocess.run(command, env=environment, capture_output=True).returncode == 0:
            return name
    raise UsageError(
        "there is no display, and MuJoCo has no working renderer without one. On Debian or "
        "Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri (or libosmesa6)"
    )
