# A small XQC on Walker2d-v5, for one CPU core. Needs the mujoco extra.
env:
  id: Walker2d-v5
agent:
  name: xqc
  gamma: 0.99
  tau: 0.01
  atoms: 51
  policy_delay: 2
  actor_lr: 1e-3
  critic_lr: 1e-3
  alpha_lr: 1e-3
  lr_schedule: cosine
  lr_schedule_counts: updates
  lr_final_fraction: 0.2
  # These four are FlashSAC's.
  return_bound: 5
  target_entropy_per_dimension: -0.478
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
  updates_per_step: 1
eval:
  episodes: 3
