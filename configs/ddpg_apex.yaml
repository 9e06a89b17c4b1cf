# Ape-X style DDPG (n-step returns, prioritised replay) on Pendulum. Add --ray for the store.
steps: 50_000
model:
  class_path: lit_dppo.DDPG
  init_args: {n_step: 3, priority_alpha: 0.6, max_grad_norm: 10.0}
data:
  env: Pendulum-v1
  num_envs: 8
  rollout_steps: 8
  overlap: true
  filter_min_variance: 1e-8
  filter_clip: 10
  normalize_rewards: false
