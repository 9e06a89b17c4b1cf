# PPO for MinAtar, which you install yourself. It plays Breakout unless you name another game.
# With less entropy and no layer norm, Breakout stalls at 7 points on most seeds.
steps: 3_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128]
    shared_trunk: true
    gamma: 0.995
    gae_lambda: 0.85
    epochs: 2
    minibatch_size: 1024
    lr: 6e-3
    entropy_weight: 0.04
data:
  env: minatar.gym:BaseEnv
  env_kwargs: {game: breakout, use_minimal_action_set: true}
  wrappers: [{class_path: TimeLimit, init_args: {max_episode_steps: 10_000}}]
  num_envs: 64
  rollout_steps: 64
