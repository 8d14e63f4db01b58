# SAC behind an encoder, on a pendulum that is seen among 50 entries of noise. Run it from the repository's root.
env:
  id: Pendulum-v1
  wrappers: [examples.envs:Distractors]
agent:
  name: sac
  actor_lr: 1e-3
  critic_lr: 1e-3
  wrapper: examples.encoder:encoded
network:
  hidden: [64, 64]
replay:
  batch_size: 128
train:
  steps: 12_000
