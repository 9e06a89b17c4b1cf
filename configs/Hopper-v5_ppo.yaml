# PPO for Hopper. Wide noise keeps it from standing still, and a long horizon makes falls costly.
# Training episodes start short, for more starts to learn from, and grow to the time limit.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [64, 64]
    layer_norm: false
    gamma: 0.996
    gae_lambda: 0.95
    log_std_init: 0.0
    entropy_weight: 0.006
    epochs: 5
    lr: 1e-3
    adaptive_kl: 0.02
    max_lr_factor: 5
data: {env: Hopper-v5, rollout_steps: 64, first_episode_steps: 300}
