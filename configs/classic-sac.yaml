# yaml-language-server: $schema=schema.json
# The SAC of pranz24/pytorch-soft-actor-critic, on Pendulum-v1.
env:
  id: Pendulum-v1
agent:
  name: sac
  alpha: 0.2
  tune_alpha: false
network:
  init: xavier
train:
  steps: 18_000
  warmup: 10_000
eval:
  every: 2_000
