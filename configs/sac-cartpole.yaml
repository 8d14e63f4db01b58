# yaml-language-server: $schema=schema.json
# Discrete SAC on Gymnasium's CartPole-v1.
env:
  id: CartPole-v1
  count: 4
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.01
  n_step: 5
  alpha: 0.1
  tune_alpha: false
  lr_schedule: linear
  lr_schedule_updates: 25_000
  lr_final_fraction: 0.05
network:
  hidden: [64, 64]
  critic_layer_norm: true
replay:
  capacity: 100_000
  batch_size: 128
train:
  steps: 100_000
  updates_per_step: 0.25
