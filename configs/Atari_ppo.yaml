# PPO for Atari, with ale-py, which you install yourself. It plays Pong unless --env names another.
steps: 10_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [512]
    activation: relu
    layer_norm: false
    shared_trunk: true
    optimizer: adam
    epochs: 4
    minibatch_size: 256
    lr: 2.5e-4
    clip_range: 0.1
    entropy_weight: 0.01
    max_grad_norm: 0.5
data:
  env: ale_py:ALE/Pong-v5
  env_kwargs: {frameskip: 1}  # the first wrapper skips frames itself
  wrappers:
    - AtariPreprocessing
    - {class_path: FrameStackObservation, init_args: {stack_size: 4}}
  num_envs: 8
  rollout_steps: 128
  overlap: false
  reward_min: -1
  reward_max: 1
