# TD3 for Pendulum.
steps: 20_000
model:
  class_path: lit_dppo.TD3
  init_args: {gamma: 0.98, n_step: 3}
data: {env: Pendulum-v1, overlap: true}
