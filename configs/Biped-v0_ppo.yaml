# PPO for any biped. Name yours with --env-kwargs '{"robot": "g1.xml"}'.
steps: 5_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128, 128]
    layer_norm: false
    gamma: 0.96
    gae_lambda: 0.8
    log_std_init: -1.8
    entropy_weight: 0.006
    bounds_weight: 0
    epochs: 3
    lr: 1.6e-3
    minibatch_size: 1024
data:
  env: Biped-v0
  eval_env_kwargs: {pushes: 0}
  num_envs: 256
  rollout_steps: 12
  stagger_episodes: false
  filter_min_variance: 1e-4
