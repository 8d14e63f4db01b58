# yaml-language-server: $schema=schema.json
# PPO on Gymnasium's CartPole-v1.
env:
  id: CartPole-v1
  count: 8
agent:
  name: ppo
  actor_lr: 1e-3
  critic_lr: 1e-3
  rollout_length: 128
  minibatch_size: 256
  lr_schedule: linear
  lr_schedule_updates: 100
  lr_final_fraction: 0.05
train:
  steps: 102_400
eval:
  every: 20_480
log:
  every: 2_048
