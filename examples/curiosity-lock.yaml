# DQN with a curiosity bonus, on a lock that random actions seldom open. Run it from the repository's root.
env:
  factory: examples.envs:Lock
  kwargs: {length: 20}
agent:
  name: dqn
  gamma: 0.95
  target_every: 50
  epsilon_decay_updates: 500
  wrapper: examples.curiosity:curious
  kwargs: {bonus: 0.5}
network:
  hidden: [64]
replay:
  batch_size: 64
train:
  steps: 50_000
  warmup: 200
eval:
  episodes: 1
