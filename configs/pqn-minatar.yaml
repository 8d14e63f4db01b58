# PQN on a MinAtar game, with its authors' settings. Needs the gymnax extra.
env:
  suite: gymnax
  id: Breakout-MinAtar
  count: 128
agent:
  name: pqn
  minibatches: 32
  epochs: 2
  epsilon_decay_updates: 244
  lr_schedule: linear
network:
  conv_style: minatar
  hidden: [128]
train:
  steps: 9_994_240
eval:
  every: 999_424
  episodes: 100
log:
  every: 204_800
