# TQC on Gymnasium's Pendulum-v1. Run it from the top of the clone, where `examples` can be imported.
env:
  id: Pendulum-v1
agent:
  factory: examples.tqc:tqc
  kwargs: {hidden: [64, 64], atoms: 10, drop: 1}
  extra: {lr: 1e-3, gamma: 0.98, tau: 0.01}
replay:
  capacity: 20_000
  batch_size: 128
train:
  steps: 12_000
eval:
  every: 2_000
