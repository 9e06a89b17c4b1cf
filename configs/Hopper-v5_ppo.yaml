# PPO for Hopper. Wide noise keeps it from settling for standing still.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args: {gamma: 0.993, log_std_init: 0.0, entropy_weight: 0.003}
data: {env: Hopper-v5, overlap: true}
