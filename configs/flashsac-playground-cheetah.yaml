# yaml-language-server: $schema=schema.json
# FlashSAC with its paper's large batches on 1,024 copies of CheetahRun, for a GPU. Needs the playground extra.
env:
  suite: playground
  id: CheetahRun
  count: 1024
agent:
  name: flashsac
  gamma: 0.97
  lr_schedule_updates: 100_000
replay:
  capacity: 10_240_000
  batch_size: 2048
train:
  steps: 51_200_000
  warmup: 102_400
  updates_per_step: 0.001953125 # two for each step of all the copies
  checkpoint_every: 10_240_000
eval:
  every: 1_024_000
log:
  every: 102_400
