# yaml-language-server: $schema=schema.json
# Stable-Baselines3's DQN defaults. Its periods count env steps, and are converted to updates here.
env:
  id: CartPole-v1
agent:
  name: dqn
  critic_lr: 1e-4
  target_every: 2_500            # 10,000 env steps
  epsilon_decay_updates: 2_475   # until a tenth of `train.steps`
network:
  hidden: [64, 64]
replay:
  batch_size: 32
train:
  steps: 100_000
  warmup: 100
  update_every: 4
  updates_per_step: 0.25
