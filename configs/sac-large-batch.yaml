# yaml-language-server: $schema=schema.json
# SAC in the large-batch style that suits a GPU, on the built-in Pendulum-v1.
env:
  suite: builtin
  id: Pendulum-v1
  count: 1024
agent:
  name: sac
  gamma: 0.98
  tau: 0.1
  n_step: 3
  actor_lr: 2e-3
  critic_lr: 2e-3
  alpha_lr: 2e-3
  reward_scale: 0.2
  normalize_observations: true
network:
  hidden: [128, 128]
  critic_layer_norm: true
replay:
  capacity: 1_024_000
  batch_size: 2048
train:
  steps: 1_024_000
  warmup: 20_480
  updates_per_step: 0.0009765625 # one for each step of all the copies
  checkpoint_every: 1_024_000
eval:
  every: 204_800
log:
  every: 51_200
