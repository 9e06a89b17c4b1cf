"""Puts an environment's exception into words, with advice where its type calls for some."""

import gymnasium as gym

from lit_dppo.envs import rendering
from lit_dppo.errors import describe, install_hint

_EXTRAS = {"Box2D": "box2d", "pygame": "video"}  # a package, and our extra that has it


def explain(error: BaseException) -> str:
    """Why an environment failed."""
    if isinstance(error, gym.error.DependencyNotInstalled):
        return f"{str(error).rstrip('.')}.{_our_extra(error.__cause__)}"
    if rendering.lacks_renderer() and rendering.may_be_opengl_failure(error):
        return f"{describe(error)}. If it was rendering: {rendering.NO_RENDERER}"
    return describe(error)


def _our_extra(cause: BaseException | None) -> str:
    """Gymnasium raises its error from the ImportError, which names the module."""
    module = cause.name if isinstance(cause, ImportError) else None
    extra = _EXTRAS.get(module.partition(".")[0]) if module else None
    return f" Our {extra} extra has it. {install_hint(extra)}" if extra else ""
