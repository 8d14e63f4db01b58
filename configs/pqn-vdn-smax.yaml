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
  epochs: 2
  minibatches: 16
  critic_lr: 2e-3
  normalize_observations: true
  td_lambda: 0.85
  reward_scale: 2   # the team's reward is the sum of five equal ones
  max_grad_norm: 1
  epsilon_final: 0.01
  epsilon_decay_updates: 40
  lr_schedule: linear
network:
  memory: gru
  hidden: [64]
  bypass: false
train:
  steps: 1_638_400
eval:
  every: 327_680
  episodes: 64
  best_by: eval_success
log:
  every: 81_920
