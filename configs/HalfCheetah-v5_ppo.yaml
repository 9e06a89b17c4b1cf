# PPO for HalfCheetah. The defaults do as well as any settings that we have found.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
data: {env: HalfCheetah-v5}
