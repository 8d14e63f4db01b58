# yaml-language-server: $schema=schema.json
# MADDPG on the built-in simple_spread-v4. Add env.suite=pettingzoo for mpe2's own.
env:
  suite: builtin
  id: simple_spread-v4
  kwargs: {continuous_actions: true}
  count: 16
agent:
  name: maddpg
  gamma: 0.85
  tau: 0.02
  n_step: 3
  actor_lr: 2e-3
  critic_lr: 2e-3
  noise_scale: 0.8
  pre_tanh_penalty: 1e-3
  other_actions: policy
  lr_schedule: cosine
  lr_schedule_updates: 22_000
  lr_final_fraction: 0.3
network:
  hidden: [64, 64]
  critic_layer_norm: true
replay:
  capacity: 360_000
  batch_size: 192
train:
  steps: 360_000
  warmup: 8_000
  updates_per_step: 0.0625
eval:
  every: 40_000
  episodes: 20
log:
  every: 10_000
