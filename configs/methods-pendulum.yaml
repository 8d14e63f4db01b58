# yaml-language-server: $schema=schema.json
# Sizes and rates that shrink any named method for Pendulum-v1. Choose one with agent.name.
env:
  id: Pendulum-v1
agent:
  name: tqc
  gamma: 0.98
  tau: 0.02
  actor_lr: 3e-3
  critic_lr: 3e-3
  lr_schedule: linear
  lr_schedule_updates: 7_500
  lr_final_fraction: 0.1
network:
  hidden: [64, 64]
replay:
  capacity: 8_000
  batch_size: 128
train:
  steps: 8_000
  warmup: 500
  updates_per_step: 1
eval:
  every: 4_000
  episodes: 100
