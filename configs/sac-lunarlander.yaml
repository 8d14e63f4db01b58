# yaml-language-server: $schema=schema.json
# SAC on LunarLanderContinuous-v3. Needs the box2d extra.
env:
  id: LunarLanderContinuous-v3
  count: 6
agent:
  name: sac
  actor_lr: 1.5e-3
  critic_lr: 1.5e-3
  tau: 0.03
  alpha: 0.03 # a larger bonus pays for the fuel, and it hovers
  tune_alpha: false
  normalize_observations: true
  lr_schedule: linear
  lr_schedule_updates: 100_000
  lr_final_fraction: 0.2
network:
  hidden: [64, 64]
  critic_hidden: [96, 96]
replay:
  capacity: 100_000 # so that the first crashes, which teach it to fear the ground, are forgotten
  batch_size: 128
train:
  steps: 300_000
  warmup: 3_000
  updates_per_step: 0.333333
eval:
  every: 30_000
  episodes: 5
log:
  every: 6_000
