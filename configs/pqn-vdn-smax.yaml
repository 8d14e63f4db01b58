# yaml-language-server: $schema=schema.json
# Recurrent PQN-VDN on SMAX's 2s3z, with smaller networks than its authors'. Needs the jaxmarl extra.
env:
  suite: jaxmarl
  id: HeuristicEnemySMAX
  kwargs: {scenario: 2s3z}
  count: 64
agent:
  name: pqn_vdn
  rollout_length: 64
  sequence_length: 16
  epochs: 3
  minibatches: 8
  critic_lr: 1e-3
  gamma: 0.98
  dueling: true
  normalize_observations: true
  td_lambda: 0.85
  reward_scale: 2   # the team's reward is the sum of five equal ones
  max_grad_norm: 1
  epsilon_final: 0.02
  epsilon_decay_updates: 120
network:
  memory: gru
  hidden: [64]
  bypass: false
train:
  steps: 3_276_800
eval:
  every: 655_360
  episodes: 64
  best_by: eval_success
log:
  every: 81_920
