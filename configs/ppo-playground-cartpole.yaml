# yaml-language-server: $schema=schema.json
# Playground's settings for Brax's PPO, with networks and batches that suit a CPU. Needs the playground extra.
env:
  suite: playground
  id: CartpoleBalance
  count: 256
  stagger: true
agent:
  name: ppo
  box_policy: tanh
  rollout_length: 32
  epochs: 4
  minibatches: 8
  actor_lr: 1e-3
  critic_lr: 1e-3
  lr_schedule: linear
  gamma: 0.995
  clip_range: 0.3
  entropy_weight: 0.01
  reward_scale: 10
  max_grad_norm: null
  normalize_observations: true
network:
  hidden: [32, 32, 32, 32]
  critic_hidden: [64, 64]
  activation: silu
train:
  steps: 4_915_200
  checkpoint_every: 2_457_600
eval:
  every: 245_760
log:
  every: 245_760
