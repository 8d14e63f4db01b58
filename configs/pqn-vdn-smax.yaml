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
  td_lambda: 0.85
  reward_scale: 2   # the team's reward is the sum of five equal ones
  max_grad_norm: 1
  epsilon_final: 0.01
  epsilon_decay_updates: 120
  lr_schedule: linear
network:
  memory: gru
  hidden: [64]
train:
  steps: 4_915_200
eval:
  every: 491_520
  episodes: 100
  best_by: eval_success
log:
  every: 81_920
