# TQC with critics of one's own. Run it from the top of the clone, where `examples` can be imported.
env:
  id: Pendulum-v1
agent:
  name: tqc
  critics: 2
  quantiles: 10
  dropped_quantiles: 1
  alpha: 0.2
  gamma: 0.98
  tau: 0.01
  actor_lr: 1e-3
  critic_lr: 2e-3
network:
  hidden: [64, 64]
  critic: examples.fourier:critic
replay:
  capacity: 20_000
  batch_size: 128
train:
  steps: 12_000
eval:
  every: 2_000
