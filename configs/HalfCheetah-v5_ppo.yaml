# PPO for HalfCheetah. Short training episodes keep it from learning to run on its head.
# They grow over the run, so training returns rise with them, and stay below the evaluation's.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    activation: tanh
    gamma: 0.97
    gae_lambda: 0.8
    log_std_init: -1.0
    entropy_weight: 0.005
    epochs: 5
    minibatch_size: 256
    lr: 1e-3
    critic_lr: 3e-3
    adaptive_kl: 0.04
    max_lr_factor: 5
data: {env: HalfCheetah-v5, num_envs: 16, first_episode_steps: 100, episode_steps: 600}
