# PPO for Ant. Narrow noise keeps the control cost from drowning the reward.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args: {log_std_init: -1.5, lr: 5e-4}
data: {env: Ant-v5, overlap: true, filter_min_variance: 1e-4}
