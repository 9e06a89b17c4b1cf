# PPO for BipedalWalker. It stops by itself once the gate certifies it as solved.
steps: 6_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [64, 64]
    activation: tanh
    optimizer: adam
    lr: 1e-3
    epochs: 5
    gamma: 0.99
    gae_lambda: 0.95
    entropy_weight: 0
    bounds_weight: 0
data:
  env: BipedalWalker-v3
  rollout_steps: 128
  stagger_episodes: false
  reward_min: -10
  filter_min_variance: 1e-4
trainer:
  callbacks:
    - class_path: lit_dppo.FilterFreeze
    - class_path: lit_dppo.EvaluationGate
      init_args: {stop_when_solved: true, confidence: 0.95}
