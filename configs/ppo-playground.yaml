# yaml-language-server: $schema=schema.json
# PPO at the sizes that Playground gives Brax for its control suite, for a GPU. Needs the playground extra.
env:
  suite: playground
  id: CartpoleBalance
  count: 2048
  stagger: true
agent:
  name: ppo
  box_policy: tanh
  rollout_length: 480
  epochs: 16
  minibatches: 32
  actor_lr: 1e-3
  critic_lr: 1e-3
  gamma: 0.995
  clip_range: 0.3
  entropy_weight: 0.01
  reward_scale: 10
  max_grad_norm: null
  normalize_observations: true
network:
  hidden: [32, 32, 32, 32]
  critic_hidden: [256, 256, 256, 256, 256]
  activation: silu
  matmul_precision: highest
train:
  steps: 58_982_400
  checkpoint_every: 9_830_400
eval:
  every: 4_915_200
log:
  every: 983_040
