# Gaussian DPPO with its original settings, on InvertedPendulum.
steps: 400_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [100, 100]
    activation: tanh
    orthogonal_init: false
    output_gain: 1.0
    log_std_init: 0.0
    gamma: 0.99
    gae_lambda: 0.95
    entropy_weight: 0
    novelty_weight: 0
    bounds_weight: 0
    optimizer: adam
    epochs: 10
    minibatch_size: null
    lr: 3e-4
    lr_schedule: constant
    max_grad_norm: null
    value_clip: 0.2
data:
  env: InvertedPendulum-v5
  num_envs: 4
  rollout_steps: 1000
  overlap: false
  stagger_episodes: false
  filter_min_variance: 1e-2
  filter_clip: 5
  normalize_rewards: false
  reward_min: -1
  reward_max: 1
