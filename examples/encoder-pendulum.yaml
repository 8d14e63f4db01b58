# SAC behind an encoder, on a pendulum among 200 entries of noise. Run it from the repository's root.
env:
  id: Pendulum-v1
  wrappers: [{name: examples.envs:Distractors, kwargs: {count: 200}}]
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  wrapper: examples.encoder:encoded
network:
  hidden: [64, 64]
replay:
  batch_size: 128
  capacity: 20_000
train:
  steps: 20_000
