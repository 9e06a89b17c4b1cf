# PPO for HalfCheetah. A long horizon and a quick critic keep it from flipping at speed.
steps: 1_000_000
model:
  class_path: lit_dppo.PPO
  init_args:
    hidden_sizes: [128, 128]
    activation: silu
    gae_lambda: 0.9
    entropy_weight: 0.005
    bounds_weight: 0.01
    minibatch_size: 256
    optimizer: soap
    critic_lr: 3e-3
    adaptive_kl: 0.02
data: {env: HalfCheetah-v5, rollout_steps: 64, overlap: true}
