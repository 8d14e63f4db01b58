# yaml-language-server: $schema=schema.json
# A small DrQ-v2 on dm_control's cartpole-swingup, from pixels. Needs OSMesa, and the dm-control and video extras.
env:
  id: shimmy:dm_control/cartpole-swingup-v0
  kwargs:
    render_kwargs:
      camera_id: 0 # DrQ's
      height: 32
      width: 32
      render_flag_overrides: {shadow: false, reflection: false} # they double a CPU's time to draw
  action_repeat: 8
  pixels: 32
  frame_stack: 2
agent:
  name: drqv2
  gamma: 0.95
  reward_scale: 0.125
  tau: 0.02
  actor_lr: 1e-3
  critic_lr: 1e-3
  random_shift: 1
  noise_decay_updates: 20_000
  noise_final_fraction: 0.15
  lr_schedule: cosine
  lr_final_fraction: 0.2
  pre_tanh_penalty: 1e-3
network:
  hidden: [128, 128]
  conv_style: strided
  conv_channels: [16, 32]
replay:
  capacity: 50_000
  batch_size: 64
train:
  steps: 50_000
  warmup: 1_000
  updates_per_step: 1
eval:
  every: 10_000
  episodes: 2
