# yaml-language-server: $schema=schema.json
# Stable-Baselines3's default PPO settings, for importing its models. Set env.id to your task.
env:
  id: CartPole-v1
agent:
  name: ppo
  rollout_length: 2048
  adam_epsilon: 1e-5
train:
  steps: 102_400
