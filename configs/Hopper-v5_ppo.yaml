# PPO for Hopper. Wide noise keeps it from settling for standing still.
# Short training episodes give it more starts to learn from. They also shrink the training returns.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    activation: silu
    gamma: 0.993
    log_std_init: 0.0
    entropy_weight: 0.003
    bounds_weight: 0.01
    optimizer: soap
    adaptive_kl: 0.02
data: {env: Hopper-v5, num_envs: 32, rollout_steps: 64, episode_steps: 400, overlap: true}
