# yaml-language-server: $schema=schema.json
# PPO on an Atari game, with CleanRL's network, settings and older protocol. Needs the atari extra.
env:
  suite: atari
  id: Breakout
  count: 8
  kwargs: {protocol: noops, use_fire_reset: true}
agent:
  name: ppo
  rollout_length: 128
  minibatch_size: 256
  epochs: 4
  clip_range: 0.1
  value_clip: 0.1
  value_weight: 0.25   # CleanRL halves the squared error, and then gives it a weight of 0.5
  entropy_weight: 0.01
  actor_lr: 2.5e-4
  critic_lr: 2.5e-4
  adam_epsilon: 1e-5
  lr_schedule: linear
network:
  conv_dense: 512
  hidden: []
train:
  steps: 10_000_384
eval:
  every: 512_000
log:
  every: 10_240
