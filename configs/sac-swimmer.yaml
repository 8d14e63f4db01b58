# yaml-language-server: $schema=schema.json
# SAC with the paper's settings on Swimmer-v5. Needs the mujoco extra.
env:
  id: Swimmer-v5
agent:
  name: sac
  gamma: 0.9999 # its rewards come too late for the usual 0.99
train:
  steps: 1_000_000
  warmup: 10_000
eval:
  every: 25_000
