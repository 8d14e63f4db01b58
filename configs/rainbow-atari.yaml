# yaml-language-server: $schema=schema.json
# Rainbow on an Atari game, with the paper's settings and sticky actions. Needs the atari extra, and 8 GB.
env:
  suite: atari
  id: Pong
agent:
  name: rainbow
  critic_lr: 6.25e-5
  target_every: 2_000
  value_min: -10
  value_max: 10
network:
  hidden: [512]
replay:
  capacity: 1_000_000
  batch_size: 32
train:
  steps: 50_000_000
  warmup: 20_000
  updates_per_step: 0.25
eval:
  every: 1_000_000
