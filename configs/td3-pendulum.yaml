# yaml-language-server: $schema=schema.json
# TD3 on Gymnasium's Pendulum-v1.
env:
  id: Pendulum-v1
agent:
  name: td3
  gamma: 0.98
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.02
  noise_scale: 0.2
  lr_schedule: linear
  lr_schedule_updates: 19_000
  lr_final_fraction: 0.1
network:
  hidden: [64, 64]
replay:
  capacity: 100_000
  batch_size: 128
train:
  steps: 20_000
eval:
  every: 5_000
