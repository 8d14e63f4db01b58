"""Writes docs/config.md from the settings' types: python -m fnrl.config.reference > docs/config.md"""

from fnrl.config.keys import Key, all_keys
from fnrl.config.yaml_text import MOST_BYTES, MOST_DEPTH, MOST_VALUES

_INTRODUCTION = f"""# Config reference

`env.id` (or `env.factory`) and `agent.name` make a whole config, and every other key has a default. A
config is a YAML file or a preset, with any overrides after it. An override is `key=value` with a dotted
key, and its value is YAML.

```sh
fnrl train agent.name=sac env.id=Pendulum-v1
fnrl train sac-pendulum agent.gamma=0.95 network.hidden=256,256 env.kwargs.g=9.81
fnrl check sac-pendulum        # prints the whole config, and says why each default has its value
fnrl explain agent.gamma       # one key; a word such as `entropy` finds every key that mentions it
```

[Your editor and your shell](getting-started.md#help-in-the-editor-and-the-shell) can complete these keys.

- A misspelt key, a value out of range, a repeated key and a key of another algorithm are refused.
- So is a key of a part that is switched off, such as `agent.atoms` without a categorical head. It may stay
  in a sweep, in a config that fnrl wrote, and in a file whose part you switch off with an override.
- Keys marked * are hyperparameters in the agent's state. Runs that differ only in them share one
  compilation.
- A [named method](methods.md), such as `tqc`, takes the keys of `sac`, `td3` or `dqn`, with defaults of its
  own.
- `ppo`, `pqn` and their multi-agent forms have no replay buffer. They refuse `replay.*`, and `train`'s keys
  for the warm-up and the timing of updates.
- A `custom` agent takes only `agent.extra`, `agent.kwargs`, `agent.wrapper` and the keys that name it.
- `3e-4`, `1e6`, `1_000_000` and `010` are the decimal numbers that they look like, in `env.kwargs` too.
- A file may be UTF-8 or UTF-16. It may have {MOST_BYTES:,} bytes, {MOST_DEPTH} levels, and {MOST_VALUES:,}
  values once its aliases are expanded.
"""

# By heading, the keys of each part. A name that ends with a dot takes the rest of its section.
_GROUPS = {
    "The env": "env.",
    "The run": "seed seeds train.",
    "Evaluation": "eval.",
    "Logs": "log.",
    "The algorithm": "agent.name agent.gamma agent.n_step agent.reward_scale agent.normalize_observations "
    "agent.normalize_rewards agent.return_bound agent.reset_every agent.reset_networks",
    "The optimiser": "agent.actor_lr agent.critic_lr agent.optimizer agent.adam_beta1 agent.adam_beta2 "
    "agent.adam_epsilon agent.max_grad_norm agent.actor_weight_decay agent.critic_weight_decay "
    "agent.lr_schedule agent.lr_schedule_updates agent.lr_final_fraction",
    "Critics and target networks": "agent.critics agent.target_critic agent.tau agent.target_every "
    "agent.policy_delay agent.target_q agent.subset_size agent.actor_q agent.huber_loss",
    "Distributional critics": "agent.critic_head agent.quantiles agent.dropped_quantiles agent.atoms "
    "agent.value_min agent.value_max",
    "SAC": "agent.alpha agent.tune_alpha agent.alpha_lr agent.target_entropy "
    "agent.target_entropy_per_dimension agent.log_std_min agent.log_std_max",
    "DDPG and TD3": "agent.target_actor agent.target_noise agent.target_noise_clip agent.smooth_actor "
    "agent.pre_tanh_penalty agent.gumbel_temperature",
    "Exploration noise": "agent.noise agent.noise_scale agent.noise_scale_min agent.noise_decay_updates "
    "agent.noise_final_fraction agent.ou_theta",
    "PPO and PQN": "agent.rollout_length agent.epochs agent.minibatch_size agent.minibatches agent.shards",
    "PPO": "agent.gae_lambda agent.clip_range agent.entropy_weight agent.normalize_advantages "
    "agent.normalize_values agent.value_clip agent.value_weight agent.target_kl agent.adaptive_kl "
    "agent.box_policy agent.initial_log_std",
    "Value-based methods": "agent.epsilon_start agent.epsilon_final agent.epsilon_decay_updates agent.double "
    "agent.dueling agent.td_lambda agent.noisy agent.noisy_sigma agent.munchausen "
    "agent.munchausen_temperature agent.munchausen_weight agent.munchausen_clip",
    "Multi-agent methods": "env.team agent.share_parameters agent.critic_input agent.other_actions "
    "agent.mixer_input agent.mixer_size agent.hypernetwork_size",
    "Networks": "network.",
    "Recurrent networks": "network.memory network.memory_size network.encoder network.bypass "
    "network.previous_action network.previous_reward agent.sequence_length agent.burn_in",
    "Images": "env.pixels env.frame_stack network.conv_style network.conv_channels network.conv_dense "
    "network.shared_encoder network.image_features network.grid_images agent.random_shift",
    "The replay buffer": "replay.",
    "Learning from data": "replay.data replay.data_fraction train.offline_updates agent.bc_alpha "
    "agent.actor_bc_weight agent.critic_bc_weight",
    "Your own code": "agent.wrapper agent.factory agent.on_policy agent.kwargs agent.extra agent.actor_loss "
    "agent.critic_loss network.actor network.critic train.callbacks",
    "For exact ports of other implementations": "agent.actor_first agent.critic_loss_weight "
    "agent.weight_decay_mode agent.lr_schedule_counts agent.alpha_loss_factor agent.soft_log_std "
    "agent.clip_mean agent.tanh_epsilon agent.deterministic agent.action_output network.action_layer "
    "network.encoder_activation",
}


def _table(keys: list[Key]) -> str:
    """The algorithms that most of the keys are for are named once, above it."""
    usual = max((key.algorithms for key in keys), key=[key.algorithms for key in keys].count)
    text = f"Unless a key says otherwise, these are for {', '.join(usual)}.\n\n" if usual else ""
    text += "| Key | Default | Meaning |\n| --- | --- | --- |\n"
    for key in keys:
        users = "" if key.algorithms == usual else f" For {', '.join(key.algorithms) or 'any algorithm'}."
        text += f"| `{key.name}`{'*' * key.is_traced} | {key.default} | {key.description}{users} |\n"
    return text


def reference_page() -> str:
    keys, placed = all_keys(), " ".join(_GROUPS.values()).split()
    page = _INTRODUCTION
    for heading, names in _GROUPS.items():
        group = [keys[name] for name in names.split() if name in keys]
        sections = tuple(name for name in names.split() if name.endswith("."))
        group += [key for name, key in keys.items() if name.startswith(sections) and name not in placed]
        page += f"\n## {heading}\n\n{_table(group)}"
    return page


if __name__ == "__main__":
    print(reference_page(), end="")
