# yaml-language-server: $schema=schema.json
# Recurrent MAPPO on SMAX's 2s3z. Its success rate is the share of battles won. Needs the jaxmarl extra.
env:
  suite: jaxmarl
  id: HeuristicEnemySMAX
  kwargs: {scenario: 2s3z}
  count: 64
agent:
  name: mappo
  critic_input: state
  gamma: 0.99
  gae_lambda: 0.9
  actor_lr: 2e-3
  critic_lr: 2e-3
  lr_schedule: linear
  rollout_length: 64
  sequence_length: 16
  epochs: 3
  minibatch_size: 2_560
  max_grad_norm: 0.5
  value_clip: null
  entropy_weight: 0.003
network:
  hidden: [64]
  activation: relu
  memory: gru
  memory_size: 64
  bypass: false
train:
  steps: 786_432
eval:
  every: 131_072
  episodes: 64
log:
  every: 32_768
