# yaml-language-server: $schema=schema.json
# TD3 on MountainCarContinuous-v0, which needs correlated noise to find the goal.
env:
  id: MountainCarContinuous-v0
  count: 8
agent:
  name: td3
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.02
  n_step: 5
  noise: ou
  noise_scale: 0.5
  pre_tanh_penalty: 1e-3
  normalize_observations: true
network:
  hidden: [64, 64]
replay:
  batch_size: 128
train:
  steps: 120_000
  updates_per_step: 0.25
eval:
  every: 20_000
  episodes: 5
log:
  every: 4_000
