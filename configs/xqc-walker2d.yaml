# yaml-language-server: $schema=schema.json
# XQC at its paper's size on Walker2d-v5, for a GPU. Set env.id for another task. Needs the mujoco extra.
env:
  id: Walker2d-v5
agent:
  name: xqc
train:
  steps: 1_000_000
eval:
  every: 10_000
  episodes: 5
