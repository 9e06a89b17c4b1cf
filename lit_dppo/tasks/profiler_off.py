"""Switches off MuJoCo's profiler, whose clock readings take a sixth of a step.

The Python package installs the clock in the C library's `mjcb_time`, and cannot take it out.
"""

import contextlib
import ctypes
import inspect
from collections.abc import Iterator

import mujoco

from lit_dppo import shortcuts

try:
    _CLOCK = ctypes.c_void_p.in_dll(ctypes.CDLL(inspect.getfile(mujoco.MjData)), "mjcb_time")
except (OSError, ValueError):  # a build that hides the symbol is only slower
    _CLOCK = ctypes.c_void_p()
if not shortcuts.is_enabled("profiler_off"):
    _CLOCK = ctypes.c_void_p()


@contextlib.contextmanager
def unprofiled() -> Iterator[None]:
    """Remove the clock, and put it back afterwards: the user's own program may share it."""
    clock = _CLOCK.value
    _CLOCK.value = None
    try:
        yield
    finally:
        _CLOCK.value = clock
