# yaml-language-server: $schema=schema.json
# SAC on MuJoCo Playground's CartpoleBalance. Needs the playground extra.
env:
  suite: playground
  id: CartpoleBalance
  count: 16
agent:
  name: sac
  tau: 0.02
  n_step: 5
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha_lr: 1e-3
  normalize_observations: true
network:
  hidden: [64, 64]
replay:
  capacity: 160_000
  batch_size: 128
train:
  steps: 160_000
  warmup: 8_000
  updates_per_step: 0.125
eval:
  every: 8_000
log:
  every: 8_000
