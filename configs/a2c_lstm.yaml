# A recurrent A2C with a bounded-variance Gaussian, on BipedalWalker.
steps: 4_000_000
model:
  class_path: lit_dppo.A2C
  init_args:
    distribution: bounded_gaussian
    hidden_sizes: [320, 160]
    activation: leaky_relu
    recurrent: true
    recurrent_size: 160
    sequence_length: 20
    shared_trunk: true
    gamma: 0.98
    gae_lambda: 0.8
    value_lambda: 1.0
    value_weight: 0.4
    entropy_weight: 0.01
    lr: 1e-3
data:
  env: BipedalWalker-v3
  num_envs: 16
  rollout_steps: 20
  filter_min_variance: 1e-4
  filter_clip: 10
  normalize_rewards: false
  reward_scale: 1.5
  reward_min: -20
