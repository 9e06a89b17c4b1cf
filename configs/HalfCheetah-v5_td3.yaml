# TD3 for HalfCheetah.
steps: 299_000
model:
  class_path: lit_dppo.TD3
  init_args:
    activation: silu
    warmup_steps: 10_000
    minibatch_size: 128
    lr_schedule: constant
data: {env: HalfCheetah-v5, overlap: true, filter_min_variance: 1e-4}
