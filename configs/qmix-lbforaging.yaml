# yaml-language-server: $schema=schema.json
# QMIX on level-based foraging. Needs `pip install lbforaging`. A return of 0.5 means that all food was eaten.
env:
  suite: gymnasium
  id: lbforaging:Foraging-2s-8x8-2p-2f-coop-v3
  count: 16
agent:
  name: qmix
  gamma: 0.95
  td_lambda: 0.4
  lr_schedule: linear
  normalize_observations: true
  tau: 0.02
  target_every: 1
  reward_scale: 10
  critic_lr: 1e-3
  epsilon_decay_updates: 5_000
replay:
  capacity: 250_000
train:
  steps: 800_000
  updates_per_step: 0.025
eval:
  every: 160_000
  episodes: 100
log:
  every: 20_000
