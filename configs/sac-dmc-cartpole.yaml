# yaml-language-server: $schema=schema.json
# SAC on dm_control's cartpole-swingup, from states. Needs the dm-control extra.
env:
  id: shimmy:dm_control/cartpole-swingup-v0
  action_repeat: 4
agent:
  name: sac
  n_step: 3
  tau: 0.02
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha_lr: 1e-3
network:
  hidden: [64, 64]
replay:
  capacity: 25_000
  batch_size: 128
train:
  steps: 25_000
eval:
  every: 5_000
  episodes: 3
