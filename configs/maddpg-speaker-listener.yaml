# yaml-language-server: $schema=schema.json
# MADDPG on mpe2's simple_speaker_listener-v4: unequal agents with discrete actions.
env:
  id: mpe/simple_speaker_listener-v4
  count: 8
agent:
  name: maddpg
  gamma: 0.85
  tau: 0.02
  n_step: 3
  actor_lr: 1e-3
  critic_lr: 1e-3
  pre_tanh_penalty: 3e-3
  other_actions: policy
  lr_schedule: cosine
  lr_final_fraction: 0.5
network:
  hidden: [64, 64]
  critic_layer_norm: true
replay:
  capacity: 20_000 # fresh rows help the speaker to find a word for each goal
train:
  steps: 140_000
  warmup: 5_000
  updates_per_step: 0.125
eval:
  every: 20_000
  episodes: 20
log:
  every: 5_000
