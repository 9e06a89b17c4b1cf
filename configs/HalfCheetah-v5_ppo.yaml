# PPO for HalfCheetah.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128, 128]
    gamma: 0.98
    gae_lambda: 0.92
    log_std_init: -1.0
    minibatch_size: 256
    adaptive_kl: 0.02
data: {env: HalfCheetah-v5, rollout_steps: 64, overlap: true}
