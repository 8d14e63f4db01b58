# yaml-language-server: $schema=schema.json
# A small XQC with hindsight replay on highway-env's parking-v0. Needs the package highway-env.
env:
  id: highway_env:parking-v0
  kwargs:
    max_episode_steps: 100 # with its own limit of 500, a stuck car fills replay
    config: {collision_reward: -15} # at its own -5, driving into a wall costs less than a long way round
agent:
  name: xqc
  gamma: 0.96
  tau: 0.02
  atoms: 51
  policy_delay: 2
  actor_lr: 1.5e-3
  critic_lr: 1.5e-3
  alpha_lr: 1e-3
  lr_schedule: cosine
  lr_schedule_updates: 49_000
  lr_schedule_counts: updates
  lr_final_fraction: 0.1
  return_bound: 5
  soft_log_std: true
  noise: held
  normalize_observations: true
network:
  hidden: [128, 128, 128]
  critic_hidden: [128, 128, 128, 128]
replay:
  capacity: 50_000
  batch_size: 128
  hindsight: future
  success_reward: -0.12
train:
  steps: 50_000
  warmup: 1_000
  updates_per_step: 1
eval:
  every: 10_000
  episodes: 30
