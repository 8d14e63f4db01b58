# SAC on HalfCheetah-v5. Needs the mujoco extra.
env:
  id: HalfCheetah-v5
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha_lr: 1e-3
  tau: 0.01
  normalize_observations: true
network:
  hidden: [128, 128]
  critic_layer_norm: true
replay:
  batch_size: 128
train:
  steps: 100_000
  warmup: 5_000
eval:
  episodes: 3
