# yaml-language-server: $schema=schema.json
# SAC with the paper's settings on Hopper-v5. Needs the mujoco extra.
env:
  id: Hopper-v5
agent:
  name: sac
train:
  steps: 1_000_000
  warmup: 10_000
eval:
  every: 25_000
