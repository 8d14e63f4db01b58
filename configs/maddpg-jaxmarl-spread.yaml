# yaml-language-server: $schema=schema.json
# MADDPG on JaxMARL's MPE_simple_spread_v3. Needs the jaxmarl extra.
env:
  suite: jaxmarl
  id: MPE_simple_spread_v3
  kwargs: {action_type: Continuous}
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
  lr_schedule_updates: 9_500
  lr_final_fraction: 0.3
network:
  hidden: [64, 64]
  critic_layer_norm: true
replay:
  capacity: 160_000
  batch_size: 192
train:
  steps: 160_000
  warmup: 8_000
  updates_per_step: 0.0625
eval:
  every: 8_000
  episodes: 20
log:
  every: 8_000
