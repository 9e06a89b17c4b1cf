# PPO for Walker2d.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128, 128]
    activation: silu
    entropy_weight: 0.003
    bounds_weight: 0.01
    optimizer: soap
    epochs: 3
    adaptive_kl: 0.02
data: {env: Walker2d-v5, num_envs: 64, rollout_steps: 32, overlap: true}
