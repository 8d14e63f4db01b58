# SAC, TD3 and a small XQC on three MuJoCo tasks, in 100,000 steps. Needs the mujoco and plot extras.
base:
  network: {hidden: [128, 128]}
  agent: {actor_lr: 1e-3, critic_lr: 1e-3, tau: 0.01}
  replay: {capacity: 100_000, batch_size: 128}
  train: {steps: 100_000, warmup: 10_000, checkpoint_every: 20_000}
  eval: {every: 10_000, episodes: 5}
seed: 100
seeds: 3
at: 100_000
tasks: [mujoco/halfcheetah, mujoco/hopper, mujoco/walker2d]
methods:
  SAC: {agent.name: sac, agent.alpha: 1}
  TD3: {agent.name: td3}
  quick XQC:
    base: quick-walker2d
    network.hidden: [64, 64]
    network.critic_hidden: [128, 128]
    train.updates_per_step: 1
    train.checkpoint_every: 20_000
    agent.lr_schedule_updates: 95_000
    eval.episodes: 5
