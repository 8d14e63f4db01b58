# yaml-language-server: $schema=schema.json
# Stable-Baselines3's default TD3 settings, for fair comparisons. Set env.id to your task.
env:
  id: Pendulum-v1
agent:
  name: td3
  actor_lr: 1e-3
  critic_lr: 1e-3
  noise_scale: 0
network:
  hidden: [400, 300]
train:
  steps: 20_000
  warmup: 100
