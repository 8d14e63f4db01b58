# yaml-language-server: $schema=schema.json
# TD3 on HalfCheetah-v5. Add replay.priority=lap for prioritised replay. Needs the mujoco extra.
env:
  id: HalfCheetah-v5
agent:
  name: td3
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.01
network:
  hidden: [128, 128]
replay:
  batch_size: 128
train:
  steps: 100_000
  warmup: 10_000
eval:
  episodes: 3
