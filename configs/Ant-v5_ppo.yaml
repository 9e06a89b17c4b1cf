# PPO for Ant. Narrow noise keeps the control cost from drowning the reward.
# Short training episodes waste less time on its back. They also shrink the training returns.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    activation: silu
    gae_lambda: 0.8
    log_std_init: -1.5
    entropy_weight: 0.004
    bounds_weight: 0.01
    optimizer: soap
    epochs: 3
    critic_lr: 2e-3
    adaptive_kl: 0.03
data:
  env: Ant-v5
  num_envs: 32
  rollout_steps: 32
  episode_steps: 250
  overlap: true
  filter_min_variance: 1e-4
