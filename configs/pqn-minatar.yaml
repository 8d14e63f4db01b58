# yaml-language-server: $schema=schema.json
# PQN on a MinAtar game, with its authors' network, in a quarter of their steps. Needs the gymnax extra.
env:
  suite: gymnax
  id: Breakout-MinAtar
  count: 128
agent:
  name: pqn
  minibatches: 32
  epochs: 2
  critic_lr: 1e-3
  normalize_rewards: false
  td_lambda: 0.65
  epsilon_final: 0.01
  epsilon_decay_updates: 100
network:
  conv_style: minatar
  hidden: [128]
train:
  steps: 2_457_600
eval:
  every: 819_200
  episodes: 100
log:
  every: 204_800
