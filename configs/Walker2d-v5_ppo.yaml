# PPO for Walker2d. It scores less with a horizon that grows.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args: {gamma: 0.99, max_lr_factor: 5}
data: {env: Walker2d-v5}
