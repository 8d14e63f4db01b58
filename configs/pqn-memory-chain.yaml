# yaml-language-server: $schema=schema.json
# Recurrent PQN on bsuite's MemoryChain, which asks at the end for a bit that it showed at the start.
# Needs the gymnax extra.
env:
  suite: gymnax
  id: MemoryChain-bsuite
  kwargs: {memory_length: 10}
agent:
  name: pqn
  critic_lr: 1e-3
  td_lambda: 0.95
  rollout_length: 48
  sequence_length: 48
  normalize_rewards: false
  epsilon_final: 0.05
  epsilon_decay_updates: 20
network:
  memory: gru
  hidden: [64]
train:
  steps: 153_600
eval:
  every: 30_720
  episodes: 100
log:
  every: 15_360
