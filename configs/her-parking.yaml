# TQC with hindsight replay on highway-env's parking-v0. Needs the package highway-env.
env:
  id: highway_env:parking-v0
  kwargs: {max_episode_steps: 100} # with its own limit of 500, a stuck car fills replay
agent:
  name: tqc
  critics: 2
  quantiles: 11
  dropped_quantiles: 1
  gamma: 0.96
  tau: 0.01
  actor_lr: 1.5e-3
  critic_lr: 1.5e-3
  alpha: 0.1
  alpha_lr: 1e-3
  normalize_observations: true
  lr_schedule: cosine
  lr_final_fraction: 0.1
network:
  hidden: [128, 128, 128]
replay:
  capacity: 50_000
  batch_size: 256
  hindsight: future
  success_reward: -0.12
train:
  steps: 50_000
eval:
  every: 10_000
  episodes: 30
