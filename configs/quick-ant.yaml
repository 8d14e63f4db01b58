# yaml-language-server: $schema=schema.json
# A small XQC on Ant-v5, for one CPU core. Needs the mujoco extra.
env:
  id: Ant-v5
  kwargs: {include_cfrc_ext_in_observation: false} # as in Ant-v4; contact forces are 78 more inputs
agent:
  name: xqc
  gamma: 0.9875 # at 0.98, Walker2d keeps falling
  tau: 0.03
  atoms: 64
  value_min: -1.3 # these tasks' values are mostly positive, so the atoms can lie 0.1 apart
  policy_delay: 1
  actor_lr: 1.5e-3
  critic_lr: 1.5e-3
  alpha_lr: 1e-3
  lr_schedule: cosine
  lr_schedule_updates: 118_750
  lr_schedule_counts: updates
  lr_final_fraction: 0.15
  target_entropy_per_dimension: -0.6
  # These three are FlashSAC's.
  return_bound: 5
  soft_log_std: true
  noise: held
network:
  hidden: [64, 64, 64, 64]
  critic_hidden: [128, 128, 128, 128]
replay:
  capacity: 100_000
  batch_size: 128
train:
  steps: 100_000
  updates_per_step: 1.25
eval:
  every: 10_000
  episodes: 3
