# MASAC on the built-in simple_spread-v4. Add env.suite=pettingzoo for mpe2's own.
env:
  suite: builtin
  id: simple_spread-v4
  kwargs: {continuous_actions: true}
  count: 16
agent:
  name: masac
  gamma: 0.9
  tau: 0.01
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha: 0.05
  alpha_lr: 1e-3
  pre_tanh_penalty: 1e-3
  other_actions: policy
  lr_schedule: cosine
  lr_schedule_updates: 37_000
  lr_final_fraction: 0.1
network:
  hidden: [64, 64]
  critic_layer_norm: true
replay:
  capacity: 500_000
train:
  steps: 600_000
  warmup: 8_000
  updates_per_step: 0.0625
  checkpoint_every: 300_000
eval:
  every: 50_000
  episodes: 50
log:
  every: 10_000
