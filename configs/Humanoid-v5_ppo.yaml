# PPO for Humanoid. It scores less with a horizon that grows.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args: {gamma: 0.99, max_lr_factor: 5, minibatch_size: 512, entropy_decay: false}
data: {env: Humanoid-v5}
