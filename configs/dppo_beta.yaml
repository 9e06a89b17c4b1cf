# Beta DPPO with its original settings (whole episodes, Monte Carlo returns), on Walker2d.
steps: 6_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    distribution: beta
    hidden_sizes: [400, 300]
    activation: relu
    layer_norm: false
    orthogonal_init: false
    output_gain: 0.1
    gamma: 0.99
    gae_lambda: 1.0
    entropy_weight: 0
    novelty_weight: 0
    optimizer: adam
    epochs: 10
    value_epochs: 10
    minibatch_size: null
    lr: 3e-4
    critic_lr: 3e-4
    lr_schedule: constant
    max_grad_norm: null
data:
  env: Walker2d-v5
  num_envs: 8
  whole_episodes: 8
  filter_min_variance: 1e-8
  filter_clip: 5
  normalize_rewards: false
