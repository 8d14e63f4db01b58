# yaml-language-server: $schema=schema.json
# The MADDPG of philtabor/Multi-Agent-Deep-Deterministic-Policy-Gradients, on mpe2's simple_adversary-v3.
env:
  id: mpe/simple_adversary-v3
  kwargs: {continuous_actions: true, max_cycles: 25}
  count: 4
agent:
  name: maddpg
  actor_lr: 0.01
  critic_lr: 0.01
  gamma: 0.95
  tau: 0.01
  action_output: softmax
  other_actions: policy
  noise_scale: 0.5 # our choice
  pre_tanh_penalty: 1e-3 # our choice: without it the softmax saturates, and its gradient dies
network:
  hidden: [64, 64]
replay:
  batch_size: 1024
train:
  steps: 100_000
  warmup: 1_024
  updates_per_step: 0.01
eval:
  every: 25_000
log:
  every: 5_000
