import io
import json
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from awkward_envs import slider_file
from forked import Forked
from helpers import TINY, command, train
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_dppo.deploy import video
from lit_dppo.envs import rendering
from lit_dppo.envs.spec import EnvSpec


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def renderer():
    script = "import mujoco, os; from lit_dppo.envs.rendering import *; choose_renderer()"
    if command(f"-c '{script}; print(lacks_renderer())'", program=[sys.executable]).split() != [
        "False"
    ]:
        pytest.skip(rendering.NO_RENDERER)


def train_a_slider_in_a_new_process(eager, flags=""):
    """With `eager` it makes its own `mujoco.Renderer` as it is built, and else when it draws."""
    kwargs = json.dumps({"xml": slider_file(), "eager": eager})
    sizes = "--data.num_envs 2 --data.rollout_steps 16 --steps 32 --workers 1"
    line = f"run --env awkward_envs:BareSlider-v0 --env-kwargs '{kwargs}' {sizes} {flags} --out run"
    Forked(line).finish()


def assert_shows_the_ball(gif):
    red, green, _ = np.array(Image.open(gif).convert("RGB"), int).T
    assert red.shape == (64, 48) and (red - green).max() > 50


@pytest.mark.slow
@pytest.mark.usefixtures("renderer")
def test_a_renderer_that_is_built_with_the_environment_needs_no_display():
    train_a_slider_in_a_new_process(eager=True)
    Forked("play run --max-steps 3 --video clip.gif").finish()
    assert_shows_the_ball("clip.gif")


@pytest.mark.slow
@pytest.mark.usefixtures("renderer")
def test_a_users_own_renderer_films_evaluations_without_a_display():
    filming = "--trainer.callbacks+=lit_dppo.Evaluation --trainer.callbacks.video=true"
    train_a_slider_in_a_new_process(eager=False, flags=filming)
    clip = EventAccumulator("run").Reload().Images("eval/clip")[-1]
    assert_shows_the_ball(io.BytesIO(clip.encoded_image_string))


@pytest.mark.slow
@pytest.mark.usefixtures("renderer")
def test_mujoco_records_an_mp4_without_a_display():
    run = train("HalfCheetah-v5", 64, data=TINY, model={"output_gain": 1.0})
    printed = command(f"play {run} --max-steps 3 --video='-a clip.mp4'")
    assert len(printed.splitlines()) == 3, printed  # and nothing from OpenGL as Python exits
    about, *frames = imageio_ffmpeg.read_frames("file:-a clip.mp4")
    assert (about["size"], about["fps"], len(frames)) == ((480, 480), 20, 3)
    assert frames[0] != frames[-1] and np.frombuffer(frames[0], np.uint8).std() > 10


def test_the_camera_follows_a_body_that_runs():
    with video.watching(EnvSpec("HalfCheetah-v5"), "rgb_array") as copy:
        env = copy.env.unwrapped
        assert env.model.camera(env.mujoco_renderer.camera_id).name == "track"


@pytest.mark.slow
def test_a_gif_plays_in_real_time_and_evaluation_logs_one(cli):
    filming = {"class_path": "lit_dppo.Evaluation", "init_args": {"video": True, "episodes": 1}}
    options = {"trainer": {"callbacks": [filming]}, "env_kwargs": {"max_episode_steps": 30}}
    run = train("Pendulum-v1", 64, data=TINY, eval_every=None, **options)
    [clip] = EventAccumulator(str(run)).Reload().Images("eval/clip")
    assert clip.encoded_image_string.startswith(b"GIF89a") and clip.step == 64

    cli(f"play {run} --video clip.gif")
    durations = [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open("clip.gif"))]
    assert sum(durations) == pytest.approx(1000, abs=110)  # 30 steps at 30 a second


def test_what_cannot_be_shown_is_explained(cli, monkeypatch):
    run = train("Hopper-v5", 64, data=TINY)
    assert "Record with --video" in cli(f"play {run}", status=2).err
    monkeypatch.setattr(rendering, "_TEST", "raise SystemExit(1)")
    assert "apt-get install libegl1" in cli(f"play {run} --video a.gif", status=2).err
    blind = train("probe_envs:Endless-v0", 64, data=TINY)
    assert "no rgb_array render mode" in cli(f"play {blind} --video a.gif", status=2).err
