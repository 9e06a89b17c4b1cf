# PPO for any quadruped. Name yours with --env-kwargs '{"robot": "go2.xml"}'.
steps: 2_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128, 128]
    layer_norm: false
    gamma: 0.97
    gae_lambda: 0.8
    log_std_init: -1.7
    entropy_weight: 0.01
    bounds_weight: 0
    epochs: 3
    lr: 2e-3
    adaptive_kl: 0.04
    max_lr_factor: 5
    minibatch_size: 1024
data:
  env: Quadruped-v0
  eval_env_kwargs: {pushes: 0}
  num_envs: 256
  rollout_steps: 12
  stagger_episodes: false
  filter_min_variance: 1e-4
