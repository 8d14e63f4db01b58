# yaml-language-server: $schema=schema.json
# MAPPO on the built-in simple_spread-v4. Add env.suite=pettingzoo for mpe2's own.
env:
  suite: builtin
  id: simple_spread-v4
  count: 128
agent:
  name: mappo
  gamma: 0.85
  gae_lambda: 0.8
  actor_lr: 2e-3
  critic_lr: 2e-3
  lr_schedule: linear
  rollout_length: 25
  epochs: 4
  minibatch_size: 1_200
  max_grad_norm: 0.5
  value_clip: null
  entropy_weight: 0.01
network:
  hidden: [64, 64]
train:
  steps: 6_400_000
eval:
  every: 640_000
  episodes: 100
log:
  every: 64_000
