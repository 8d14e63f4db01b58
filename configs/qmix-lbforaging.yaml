# QMIX on level-based foraging. Needs `pip install lbforaging`. A return of 0.5 means that all food was eaten.
env:
  suite: gymnasium
  id: lbforaging:Foraging-2s-8x8-2p-2f-coop-v3
  count: 16
agent:
  name: qmix
  td_lambda: 0.4
  tau: 0.01
  target_every: 1
  reward_scale: 10
  epsilon_decay_updates: 10_000
replay:
  capacity: 250_000
train:
  steps: 2_000_000
  updates_per_step: 0.05
eval:
  every: 100_000
  episodes: 100
log:
  every: 20_000
