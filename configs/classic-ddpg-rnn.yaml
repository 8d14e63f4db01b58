# yaml-language-server: $schema=schema.json
# The DDPG of schneimo/ddpg-pytorch with an RNN cell in each network, on Pendulum-v1.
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
  pre_tanh_penalty: 0
  # Our choice: the system trains on single transitions, which is one of its faults.
  sequence_length: 4
  burn_in: 0
network:
  memory: rnn
  memory_size: 300
  encoder: [400, 300]
  encoder_activation: false
  hidden: []
  layer_norm: true
  action_layer: 1
  bypass: false
  previous_action: false
  init: small_head
replay:
  batch_size: 16 # sequences of 4: the system's 64 rows
train:
  steps: 20_000
eval:
  every: 5_000
