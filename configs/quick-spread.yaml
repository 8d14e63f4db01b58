# yaml-language-server: $schema=schema.json
# Our best team for simple_spread-v4 within a million steps: MASAC. Add env.suite=pettingzoo for mpe2's own.
env:
  suite: builtin
  id: simple_spread-v4
  kwargs: {continuous_actions: true}
  count: 16
agent:
  name: masac
  gamma: 0.9
  tau: 0.02
  n_step: 3
  actor_lr: 2e-3
  critic_lr: 2e-3
  alpha: 0.05
  alpha_lr: 1e-3
  pre_tanh_penalty: 1e-3
  other_actions: policy
  share_parameters: true
  lr_schedule: cosine
  lr_final_fraction: 0.05
network:
  hidden: [96, 96]
  critic_hidden: [128, 128]
  critic_layer_norm: true
replay:
  capacity: 1_000_000
  batch_size: 96
train:
  steps: 1_000_000
  warmup: 8_000
  updates_per_step: 0.09375
  checkpoint_every: 500_000
eval:
  every: 100_000
  episodes: 100
log:
  every: 20_000
