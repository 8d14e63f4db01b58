# yaml-language-server: $schema=schema.json
# SAC on HalfCheetah-v5. Needs the mujoco extra.
env:
  id: HalfCheetah-v5
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha: 1 # exploring less at first, it can settle for running on its back
  tau: 0.01
network:
  hidden: [128, 128]
replay:
  batch_size: 128
train:
  steps: 100_000
  warmup: 10_000
eval:
  episodes: 3
