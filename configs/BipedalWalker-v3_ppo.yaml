# PPO for BipedalWalker. It stops by itself once the gate certifies it as solved.
steps: 6_000_000
model:
  class_path: lit_dppo.PPO
data: {env: BipedalWalker-v3, num_envs: 32, overlap: true, reward_min: -10, filter_min_variance: 1e-4}
trainer:
  callbacks:
    - class_path: lit_dppo.FilterFreeze
    - class_path: lit_dppo.EvaluationGate
      init_args: {stop_when_solved: true, confidence: 0.95}
