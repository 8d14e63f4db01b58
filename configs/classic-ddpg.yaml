# yaml-language-server: $schema=schema.json
# The plain PyTorch DDPG: the paper's 400-300 networks and Ornstein-Uhlenbeck noise, on Pendulum-v1.
# The system gives only the order of its update. These settings are our choice, from the DDPG paper.
env:
  id: Pendulum-v1
agent:
  name: ddpg
  actor_lr: 1e-4
  critic_lr: 1e-3
  critic_weight_decay: 1e-2
  weight_decay_mode: coupled
  tau: 0.001
  noise: ou
  noise_scale: 0.2
network:
  hidden: [400, 300]
  action_layer: 1
  init: small_head
replay:
  batch_size: 64
train:
  steps: 25_000
eval:
  every: 5_000
