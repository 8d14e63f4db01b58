# yaml-language-server: $schema=schema.json
# Pong on a CPU, from smaller frames and with a smaller network than pqn-atari's. Needs the atari extra.
env:
  suite: atari
  id: Pong
  count: 32
  kwargs: {protocol: noops, img_height: 64, img_width: 64}
agent:
  name: pqn
  dueling: true
  critic_lr: 6e-4
  lr_final_fraction: 0.1
  minibatches: 8
  epochs: 2
  normalize_rewards: false
  td_lambda: 0.8
  epsilon_final: 0.01
  epsilon_decay_updates: 200
network:
  conv_channels: [16, 32, 32]
  hidden: [256]
train:
  steps: 3_072_000
eval:
  every: 1_024_000
log:
  every: 51_200
