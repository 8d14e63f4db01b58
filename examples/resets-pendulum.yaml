# TD3 after a misleading start, which saturates its actor for good. Run it from the repository's root.
env:
  id: Pendulum-v1
  wrappers: [examples.envs:MisleadingStart]
agent:
  name: td3
  actor_lr: 3e-3
  critic_lr: 3e-3
  wrapper: examples.resets:resetting
  kwargs: {every: 8_000}
network:
  hidden: [64, 64]
replay:
  batch_size: 128
  capacity: 6_000
train:
  steps: 16_000
  warmup: 100
eval:
  env: {wrappers: []}
log:
  diagnostics: [dormant, weight_norm]
