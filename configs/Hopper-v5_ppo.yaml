# PPO for Hopper. With the default horizon, some seeds trade a fall for a little more speed.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args: {gamma: 0.995}
data: {env: Hopper-v5}
