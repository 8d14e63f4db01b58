# yaml-language-server: $schema=schema.json
# PPO on Gymnasium's Pendulum-v1.
env:
  id: Pendulum-v1
  count: 8
agent:
  name: ppo
  gamma: 0.95
  actor_lr: 1e-3
  critic_lr: 1e-3
  reward_scale: 0.1
  rollout_length: 256
  minibatch_size: 128
  initial_log_std: -0.5
  lr_schedule: linear
  lr_schedule_updates: 100
  lr_final_fraction: 0.05
train:
  steps: 204_800
eval:
  every: 20_480
log:
  every: 4_096
