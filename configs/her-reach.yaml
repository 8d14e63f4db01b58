# yaml-language-server: $schema=schema.json
# TD3 with hindsight replay on the built-in Reach-v0, whose only reward is for success.
env:
  suite: builtin
  id: Reach-v0
  count: 4
agent:
  name: td3
  gamma: 0.95
  tau: 0.02
  actor_lr: 1e-3
  critic_lr: 1e-3
  noise_scale: 0.3
  pre_tanh_penalty: 0.01
network:
  hidden: [64, 64]
replay:
  capacity: 40_000
  batch_size: 128
  hindsight: future
train:
  steps: 40_000
  updates_per_step: 0.5
eval:
  every: 4_000
  episodes: 100
