# SAC that may use a strong torque in only 2% of its steps. Run it from the repository's root.
env:
  id: Pendulum-v1
  wrappers: [examples.envs:TorqueCost]
  keep_info: [cost]
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  wrapper: examples.lagrangian:lagrangian
  kwargs: {limit: 0.02, rate: 0.01}
network:
  hidden: [64, 64]
replay:
  batch_size: 128
train:
  steps: 15_000
log:
  info_sums: [cost]
