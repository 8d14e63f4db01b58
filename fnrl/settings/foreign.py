"""What Stable-Baselines3 and CleanRL call fnrl's settings. Spelling alone would suggest the wrong keys."""

_RATES = "Set `agent.actor_lr` and `agent.critic_lr`, and for SAC `agent.alpha_lr`. DQN has only the second."
_BATCH = "It is `replay.batch_size`, or `agent.minibatch_size` for PPO."
_NOISE = "Set `agent.noise` and `agent.noise_scale`."
_TIMING = "Set `train.update_every`, in env steps, and `train.updates_per_step`."
_TARGET = "Set `agent.target_every`, which counts updates. Their DQN counts env steps."
_NO_SDE = "fnrl has no gSDE. For smooth exploration, set `agent.noise=pink` or `held`."
_SCHEDULE = "For a rate that decays, give its first value, and set `agent.lr_schedule`."
_RENAMED = {
    "learning_starts": "train.warmup",
    "buffer_size": "replay.capacity",
    "total_timesteps": "train.steps",
    "n_timesteps": "train.steps",
    "n_envs": "env.count",
    "num_envs": "env.count",
    "env_id": "env.id",
    "activation_fn": "network.activation",
    "n_critics": "agent.critics",
    "n_quantiles": "agent.quantiles",
    "top_quantiles_to_drop_per_net": "agent.dropped_quantiles",
    "policy_frequency": "agent.policy_delay",
    "target_policy_noise": "agent.target_noise",
    "policy_noise": "agent.target_noise",
    "noise_clip": "agent.target_noise_clip",
    "exploration_noise": "agent.noise_scale",
    "exploration_initial_eps": "agent.epsilon_start",
    "start_e": "agent.epsilon_start",
    "exploration_final_eps": "agent.epsilon_final",
    "end_e": "agent.epsilon_final",
    "autotune": "agent.tune_alpha",
    "policy_lr": "agent.actor_lr",
    "q_lr": "agent.critic_lr",
    "n_epochs": "agent.epochs",
    "update_epochs": "agent.epochs",
    "num_steps": "agent.rollout_length",
    "clip_coef": "agent.clip_range",
    "clip_range_vf": "agent.value_clip",
    "clip_vloss": "agent.value_clip",
    "norm_adv": "agent.normalize_advantages",
    "normalize_advantage": "agent.normalize_advantages",
    "log_std_init": "agent.initial_log_std",
    "norm_obs": "agent.normalize_observations",
    "norm_reward": "agent.normalize_rewards",
    "anneal_lr": "agent.lr_schedule",
    "eval_freq": "eval.every",
    "n_eval_episodes": "eval.episodes",
    "tensorboard_log": "log.tensorboard",
    "track": "log.wandb",
    "goal_selection_strategy": "replay.hindsight",
    "n_sampled_goal": "replay.hindsight_fraction",
    "lstm_hidden_size": "network.memory_size",
}
FOREIGN_KEYS = {name: f"Did you mean `{key}`?" for name, key in _RENAMED.items()} | {
    "learning_rate": _RATES,
    "lr": _RATES,
    "batch_size": _BATCH,
    "num_minibatches": "It is `agent.minibatches`.",
    "n_steps": "It is `agent.rollout_length` for PPO, and `agent.n_step` for n-step returns.",
    "ent_coef": "It is `agent.alpha` with `agent.tune_alpha` for SAC, and `agent.entropy_weight` for PPO.",
    "vf_coef": "It is `agent.value_weight` with a shared encoder of images. Otherwise PPO's critic has an "
    "optimiser of its own, so set `agent.critic_lr`.",
    "net_arch": "Set `network.hidden`, and `network.critic_hidden` if the critics' differ.",
    "policy_kwargs": "The networks' settings are in the section `network`.",
    "policy": "The networks follow from the observation space, and the section `network`.",
    "normalize": "Set `agent.normalize_observations` and `agent.normalize_rewards`.",
    "clip_obs": "With `agent.normalize_observations`, they are always clipped to ±10.",
    "exploration_fraction": "Set `agent.epsilon_decay_updates`, which counts updates and not env steps.",
    "target_update_interval": _TARGET,
    "target_network_frequency": _TARGET,
    "best_model_save_path": "The best policy is always saved, for `fnrl.load_policy(folder, best=True)`.",
    "evaluate_policy": "It is `fnrl.evaluate(folder)`, or `fnrl eval`.",
    "train_freq": _TIMING,
    "train_frequency": _TIMING,
    "gradient_steps": _TIMING,
    "action_noise": _NOISE,
    "noise_type": _NOISE,
    "noise_std": _NOISE,
    "use_sde": _NO_SDE,
    "sde_sample_freq": _NO_SDE,
    "replay_buffer_class": "Set `replay.hindsight` or `replay.priority`.",
}

# Keys for which they would give a word or a function, where fnrl takes a number.
FOREIGN_VALUES = dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), _SCHEDULE) | {
    "alpha": "It is where tuning starts, and `agent.tune_alpha` says whether it is tuned.",
    "target_entropy": "Leave it out for the usual one, which `agent.target_entropy_per_dimension` scales.",
}
