# yaml-language-server: $schema=schema.json
# Pong on a CPU, from smaller frames and with a smaller network than pqn-atari's. Needs the atari extra.
env:
  suite: atari
  id: Pong
  count: 32
  kwargs: {img_height: 64, img_width: 64}
agent:
  name: pqn
  critic_lr: 7e-4
  minibatches: 16
  epochs: 2
  td_lambda: 0.8
  epsilon_final: 0.01
  epsilon_decay_updates: 100
network:
  conv_channels: [16, 32, 32]
  hidden: [256]
train:
  steps: 1_536_000
eval:
  every: 307_200
log:
  every: 51_200
