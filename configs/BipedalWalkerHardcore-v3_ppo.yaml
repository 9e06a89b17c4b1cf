# PPO for BipedalWalkerHardcore. Falls cost little at first, so that it tries the obstacles.
steps: 25_000_000
eval_every: 2_500_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [256, 128]
    layer_norm: false
    optimizer: adam
    gamma: 0.99
    gae_lambda: 0.92
    entropy_weight: 0.008
    epochs: 4
    minibatch_size: 1024
    lr: 5e-4
    critic_lr: 1e-3
    adaptive_kl: 0.02
    max_lr_factor: 5
data:
  env: BipedalWalkerHardcore-v3
  num_envs: 64
  rollout_steps: 128
  stagger_episodes: false
  reward_min: -1
  final_reward_min: -80
  bootstrap_finish: true
  filter_min_variance: 1e-4
trainer:
  callbacks:
    - class_path: lit_dppo.EvaluationGate
      init_args: {stop_when_solved: true, rest_ratio: 100, confidence: 0.95}
