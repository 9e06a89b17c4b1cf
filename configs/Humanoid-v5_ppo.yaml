# PPO for Humanoid. With narrower noise, some seeds never learn to catch a fall.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128, 128]
    activation: silu
    gamma: 0.98
    gae_lambda: 0.8
    log_std_init: -0.5
    bounds_weight: 0.01
    optimizer: soap
    epochs: 3
    critic_lr: 2e-3
    adaptive_kl: 0.06
data:
  env: Humanoid-v5
  num_envs: 32
  rollout_steps: 32
  overlap: true
  filter_clip: 5
  filter_min_variance: 1e-2
