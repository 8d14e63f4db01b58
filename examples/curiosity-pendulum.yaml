# SAC with a curiosity bonus, from curiosity.py. Run it from the repository's root.
env:
  id: Pendulum-v1
agent:
  name: sac
  wrapper: examples.curiosity:curious
  kwargs: {bonus: 0.1}
network:
  hidden: [64, 64]
train:
  steps: 20_000
