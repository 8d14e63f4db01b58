# yaml-language-server: $schema=schema.json
# MATD3 with categorical critics and scaled rewards, on the built-in simple_spread-v4.
env:
  suite: builtin
  id: simple_spread-v4
  kwargs: {continuous_actions: true}
  count: 16
agent:
  name: matd3
  critic_head: categorical
  atoms: 51
  value_max: 0.5
  normalize_rewards: true
  return_bound: 5
  gamma: 0.85
  tau: 0.02
  n_step: 3
  actor_lr: 3e-3
  critic_lr: 4e-3
  noise_scale: 0.8
  target_noise: 0.1
  pre_tanh_penalty: 1e-3
  other_actions: policy
  share_parameters: true
  lr_schedule: cosine
  lr_schedule_updates: 59_000
  lr_final_fraction: 0.1
network:
  hidden: [64, 64]
  critic_layer_norm: true
replay:
  capacity: 480_000
  batch_size: 64
train:
  steps: 480_000
  warmup: 8_000
  updates_per_step: 0.125
eval:
  every: 40_000
  episodes: 20
log:
  every: 10_000
