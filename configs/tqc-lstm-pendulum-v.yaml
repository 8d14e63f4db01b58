# yaml-language-server: $schema=schema.json
# TQC with an LSTM on Pendulum-v1 with only the velocity visible.
env:
  id: Pendulum-v1
  wrappers:
    - name: fnrl.envs.wrappers:select_observation
      kwargs: {indices: [2]}
agent:
  name: tqc
  critics: 2
  quantiles: 11
  dropped_quantiles: 1
  alpha: 0.05
  alpha_lr: 1e-3
  gamma: 0.95
  tau: 0.02
  actor_lr: 2e-3
  critic_lr: 2e-3
  n_step: 3
  sequence_length: 24
  burn_in: 0
  reward_scale: 0.2
  normalize_observations: true
  max_grad_norm: 10
  lr_schedule: cosine
  lr_schedule_updates: 24_500
  lr_final_fraction: 0.1
network:
  hidden: [64, 64]
  memory: lstm
  memory_size: 32
  encoder: [32]
  previous_reward: true
replay:
  capacity: 100_000
  batch_size: 16
train:
  steps: 100_000 # some seeds have learnt it by 30,000, and others not by 50,000
  warmup: 2_000
  updates_per_step: 0.25
