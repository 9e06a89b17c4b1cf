"""MuJoCo tasks that step many simulations at once. Importing this registers `Quadruped-v0`."""

from typing import TYPE_CHECKING

import gymnasium as gym

if TYPE_CHECKING:
    from lit_dppo.tasks.legged.quadruped import Quadruped

__all__ = ["STOCK_TASKS", "Quadruped"]

gym.register(
    "Quadruped-v0",
    "lit_dppo.tasks.legged.quadruped:Quadruped",
    max_episode_steps=500,
    kwargs={"max_episode_steps": 0},  # no limit of its own, so that `gym.make` can set any
)

# The Gymnasium ids that stock.py has a batched version of. Importing that file loads MuJoCo.
STOCK_TASKS = (
    "Ant-v5",
    "HalfCheetah-v5",
    "Hopper-v5",
    "Humanoid-v5",
    "InvertedDoublePendulum-v5",
    "InvertedPendulum-v5",
    "Reacher-v5",
    "Swimmer-v5",
    "Walker2d-v5",
)


def __getattr__(name: str) -> "type[Quadruped]":
    """Import `Quadruped` on first use, so that importing this package does not load MuJoCo."""
    if name != "Quadruped":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lit_dppo.tasks.legged.quadruped import Quadruped

    return Quadruped
