# yaml-language-server: $schema=schema.json
# PPO with rsl_rl's settings on Playground's Go1, for a GPU. Needs the playground extra, and its robots' models.
env:
  suite: playground
  id: Go1JoystickFlatTerrain
  count: 8192
  critic_only: [privileged_state]
  randomize: true
  stagger: true
agent:
  name: ppo
  rollout_length: 24
  epochs: 5
  minibatches: 4
  actor_lr: 1e-3
  critic_lr: 1e-3
  adaptive_kl: 0.01
  entropy_weight: 0.01
  value_clip: 0.2
  max_grad_norm: 1
  normalize_observations: true
network:
  hidden: [512, 256, 128]
  activation: elu
  matmul_precision: highest
train:
  steps: 196_608_000
  checkpoint_every: 19_660_800
eval:
  every: 19_660_800
log:
  every: 1_966_080
