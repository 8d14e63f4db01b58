# yaml-language-server: $schema=schema.json
# PPO with a GRU on CartPole-v1, with only the two positions visible.
env:
  id: CartPole-v1
  count: 16
  wrappers:
    - name: fnrl.envs.wrappers:select_observation
      kwargs: {indices: [0, 2]}
agent:
  name: ppo
  gamma: 0.98
  gae_lambda: 0.9
  actor_lr: 2e-3
  critic_lr: 2e-3
  lr_schedule: linear
  rollout_length: 64
  sequence_length: 16
  epochs: 8
  minibatch_size: 256
  normalize_observations: true
  normalize_values: true
network:
  hidden: [64]
  memory: gru
  memory_size: 32
  encoder: [32]
train:
  steps: 204_800
eval:
  every: 40_960
log:
  every: 4_096
