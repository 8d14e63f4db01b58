# SAC with a curiosity bonus, from curiosity.py. Run it from the repository's root.
env:
  id: Pendulum-v1
agent:
  factory: examples.curiosity:curious_sac
  kwargs: {hidden: [64, 64], bonus: 0.1}
train:
  steps: 20_000
