"""MuJoCo tasks that step many simulations at once. Importing this registers our own."""

import gymnasium as gym
import lazy_loader

# The classes are imported on first use, so that importing this package does not load MuJoCo.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name in ("Quadruped", "Biped"):
    gym.register(
        f"{_name}-v0",
        f"lit_dppo.tasks.legged.{_name.lower()}:{_name}",
        max_episode_steps=500,
        kwargs={"max_episode_steps": 0},  # no limit of its own, so that `gym.make` can set any
    )
gym.register(
    "Lift-v0", "lit_dppo.tasks.lift:Lift", max_episode_steps=100, kwargs={"max_episode_steps": 0}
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
