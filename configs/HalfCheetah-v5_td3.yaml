# TD3 for HalfCheetah.
steps: 300_000
model:
  class_path: lit_dppo.TD3
  init_args: {warmup_steps: 10_000, updates_per_step: 0.5, gamma: 0.98, tau: 0.01}
data: {env: HalfCheetah-v5, overlap: true}
