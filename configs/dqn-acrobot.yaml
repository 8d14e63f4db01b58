# yaml-language-server: $schema=schema.json
# Double DQN on Gymnasium's Acrobot-v1.
env:
  id: Acrobot-v1
  count: 4
agent:
  name: dqn
  double: true
  n_step: 5
  critic_lr: 1e-3
  target_every: 100
  epsilon_decay_updates: 5_000
  lr_schedule: linear
  lr_schedule_updates: 25_000
  lr_final_fraction: 0.05
network:
  hidden: [64, 64]
  layer_norm: true
replay:
  capacity: 100_000
  batch_size: 128
train:
  steps: 100_000
  updates_per_step: 0.25
