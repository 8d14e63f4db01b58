# yaml-language-server: $schema=schema.json
# PQN on an Atari game, with its authors' settings but for sticky actions. Needs the atari extra.
env:
  suite: atari
  id: Pong
  count: 128
agent:
  name: pqn
  critic_lr: 2.5e-4
  lr_schedule: constant
  minibatches: 32
  epochs: 2
  normalize_rewards: false
  td_lambda: 0.65
  epsilon_final: 0.001
  epsilon_decay_updates: 1_220
network:
  hidden: [512]
train:
  steps: 50_003_968
eval:
  every: 1_024_000
log:
  every: 40_960
