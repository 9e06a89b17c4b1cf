# PPO for Ant. Narrow noise keeps the control cost from drowning the reward.
# Short training episodes waste less time on its back. They also shrink the training returns.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args: {gae_lambda: 0.8, log_std_init: -1.5}
data: {env: Ant-v5, episode_steps: 250}
