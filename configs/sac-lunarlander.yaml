# SAC on LunarLanderContinuous-v3. Needs the box2d extra.
env:
  id: LunarLanderContinuous-v3
  count: 8
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.01
  gamma: 0.995 # with a shorter horizon it hovers, and never lands
  n_step: 8
  normalize_observations: true
  lr_schedule: linear
  lr_schedule_updates: 38_000
  lr_final_fraction: 0.1
network:
  hidden: [128, 128]
  critic_layer_norm: true
replay:
  batch_size: 128
train:
  steps: 160_000
  warmup: 10_000
  updates_per_step: 0.25
eval:
  every: 20_000
  episodes: 5
log:
  every: 4_000
