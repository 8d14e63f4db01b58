# yaml-language-server: $schema=schema.json
# A small XQC on Pendulum-v1, which it learns from ten episodes.
env:
  id: Pendulum-v1
agent:
  name: xqc
  gamma: 0.97
  tau: 0.05
  atoms: 51
  policy_delay: 2
  actor_lr: 3e-3
  critic_lr: 3e-3
  alpha_lr: 3e-3
  lr_schedule: cosine
  lr_schedule_updates: 5_400
  lr_schedule_counts: updates
  lr_final_fraction: 0.1
  # These four are FlashSAC's.
  return_bound: 5
  target_entropy_per_dimension: -0.478
  soft_log_std: true
  noise: held
network:
  hidden: [64, 64]
  critic_hidden: [64, 64, 64]
replay:
  capacity: 2_000
  batch_size: 128
train:
  steps: 2_000
  warmup: 200
  updates_per_step: 3
eval:
  episodes: 100
