# yaml-language-server: $schema=schema.json
# Stable-Baselines3's default SAC settings, for fair comparisons. Set env.id to your task.
env:
  id: Pendulum-v1
agent:
  name: sac
  alpha: 1.0
  critic_loss_weight: 0.5
  tanh_epsilon: 1e-6
network:
  hidden: [256, 256]
train:
  steps: 20_000
  warmup: 100
