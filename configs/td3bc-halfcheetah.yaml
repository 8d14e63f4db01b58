# yaml-language-server: $schema=schema.json
# TD3+BC on HalfCheetah-v5, from a dataset alone. Needs the mujoco and minari extras.
env:
  id: HalfCheetah-v5
agent:
  name: td3bc
  actor_lr: 1e-3
  critic_lr: 1e-3
  tau: 0.02
  lr_schedule: cosine
  lr_final_fraction: 0.1
network:
  hidden: [128, 128]
  critic_layer_norm: true
replay:
  data: halfcheetah-data # make it with `fnrl record RUN --episodes 100 --out halfcheetah-data`
  batch_size: 128
train:
  offline_updates: 20_000
  steps: 0
eval:
  every: 5_000
  episodes: 3
