"""MuJoCo tasks that step many simulations at once. Importing this registers `Quadruped-v0`."""

import gymnasium as gym

gym.register("Quadruped-v0", "lit_dppo.tasks.legged.quadruped:Quadruped", max_episode_steps=500)

# Those in `stock`, which is slow to import.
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
