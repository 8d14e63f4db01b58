# SAC on LunarLanderContinuous-v3. Needs the box2d extra.
env:
  id: LunarLanderContinuous-v3
  count: 4
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.02
  alpha: 0.2
  tune_alpha: false
  lr_schedule: linear
  lr_schedule_updates: 120_000
  lr_final_fraction: 0.1
network:
  hidden: [64, 64]
  critic_hidden: [96, 96]
replay:
  batch_size: 128
train:
  steps: 250_000
  warmup: 10_000
  updates_per_step: 0.5
eval:
  every: 25_000
  episodes: 5
log:
  every: 5_000
