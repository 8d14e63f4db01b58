# yaml-language-server: $schema=schema.json
# An on-policy actor-critic that fits V(s) in minibatches of 32, on CartPole-v1.
env:
  id: CartPole-v1
agent:
  name: ppo
  gae_lambda: 0
  epochs: 1
  clip_range: null
  max_grad_norm: null
  minibatch_size: 32
  # The system does not give these. They are our choice.
  normalize_advantages: false
  rollout_length: 256
  actor_lr: 3e-4
  critic_lr: 1e-3
network:
  activation: relu
  init: torch
train:
  steps: 102_400
