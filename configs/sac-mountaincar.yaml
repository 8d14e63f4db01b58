# yaml-language-server: $schema=schema.json
# SAC on MountainCarContinuous-v0. Alone it learns to stand still, so set replay.data to an expert's episodes.
env:
  id: MountainCarContinuous-v0
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha_lr: 1e-3
  tau: 0.02
  n_step: 5
  normalize_observations: true
network:
  hidden: [64, 64]
replay:
  capacity: 30_000
  batch_size: 128
train:
  steps: 30_000
eval:
  episodes: 5
