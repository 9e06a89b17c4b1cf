# PPO for Walker2d.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
data: {env: Walker2d-v5, overlap: true}
