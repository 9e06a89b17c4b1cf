"""Finds MuJoCo a renderer where there is no display."""

import functools
import importlib
import os
import subprocess
import sys

from lit_dppo.errors import UsageError

NO_RENDERER = (
    "There is no display, and MuJoCo has no working renderer without one. On Debian or Ubuntu: "
    "apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri (or libosmesa6)"
)
_TEST = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8)"
# These read MUJOCO_GL as they are imported.
_CHOOSERS = ("mujoco.rendering.classic.gl_context", "mujoco.gl_context", "dm_control._render")


def has_display() -> bool:
    """Whether a window can be opened."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def lacks_renderer() -> bool:
    """Whether MuJoCo is in use, and has neither a display nor been told what else to draw with."""
    return "mujoco" in sys.modules and not has_display() and not os.environ.get("MUJOCO_GL")


def choose_renderer() -> None:
    """Set MUJOCO_GL to a headless renderer that works, if one is needed."""
    if not lacks_renderer():
        return
    for name in ("egl", "osmesa"):
        # Each is tried in another process, because a failed OpenGL set-up cannot be undone.
        environment = os.environ | {"MUJOCO_GL": name, "PYOPENGL_PLATFORM": name}
        command = [sys.executable, "-P", "-c", _TEST]
        if subprocess.run(command, env=environment, capture_output=True).returncode == 0:
            os.environ["MUJOCO_GL"] = name
            for module in filter(None, map(sys.modules.get, _CHOOSERS)):
                importlib.reload(module)
            context_class = importlib.import_module(f"mujoco.{name}").GLContext
            vars(sys.modules["mujoco"])["GLContext"] = context_class
            return


def choose_when_needed() -> None:
    """For an environment that makes a `mujoco.Renderer` unasked, as one with a camera does."""
    renderer = getattr(sys.modules["mujoco"], "Renderer", None) if lacks_renderer() else None
    if renderer is None or hasattr(renderer.__init__, "__wrapped__"):
        return
    construct = renderer.__init__

    @functools.wraps(construct)
    def choose_first(*arguments: object, **options: object) -> None:
        choose_renderer()
        if lacks_renderer():
            raise UsageError(NO_RENDERER)
        construct(*arguments, **options)

    renderer.__init__ = choose_first


def may_be_opengl_failure(error: BaseException) -> bool:
    """Whether it has a type that a missing OpenGL context raises. MuJoCo's has other uses too."""
    package = type(error).__module__.partition(".")[0]
    return package in ("glfw", "OpenGL") or isinstance(error, sys.modules["mujoco"].FatalError)
