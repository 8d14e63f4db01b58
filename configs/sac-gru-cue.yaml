# yaml-language-server: $schema=schema.json
# SAC with a GRU on the built-in Cue-v0, which shows a cue once and pays for it five steps later.
env:
  suite: builtin
  id: Cue-v0
agent:
  name: sac
network:
  memory: gru
train:
  steps: 3_000
