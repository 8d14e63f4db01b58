"""Which keys belong to a part that can be switched off. Set while it is off, such a key would do nothing."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from fnrl.errors import ConfigError

_SET = object()  # any value that is not null, false or `none`


class Part(NamedTuple):
    """It is on if any of its `switches` has one of the values listed. `how` says so in words."""

    keys: str
    switches: Mapping[str, tuple[object, ...]]
    how: str

    def is_off(self, settings: Mapping[str, Any]) -> bool:
        def is_on(value: object, wanted: tuple[object, ...]) -> bool:
            return value in wanted or (_SET in wanted and value not in (None, False, "none"))

        known = self.switches.keys() & settings.keys()
        return bool(known) and not any(is_on(settings[key], self.switches[key]) for key in known)


def _needs(switch: str, value: str, keys: str) -> Part:
    return Part(keys, {switch: (value,)}, f"`{switch}={value}`")


def _with(switch: str, keys: str) -> Part:
    return Part(keys, {switch: (_SET,)}, f"`{switch}`")


_TORSOS = ("network.torso", "network.critic_torso")
PARTS = (
    _with("network.memory", "network.memory_size network.encoder network.encoder_activation network.bypass"),
    _with("network.memory", "network.previous_action network.previous_reward agent.burn_in"),
    Part(
        "agent.sequence_length",
        {"network.memory": (_SET,), "agent.name": ("idqn", "vdn", "qmix")},
        "`network.memory`",
    ),
    Part("agent.value_weight", {"network.shared_encoder": (True, None)}, "`network.shared_encoder`"),
    _with("agent.noisy", "agent.noisy_sigma"),
    _with("agent.munchausen", "agent.munchausen_temperature agent.munchausen_weight agent.munchausen_clip"),
    _needs("agent.critic_head", "quantile", "agent.quantiles agent.dropped_quantiles"),
    _needs("agent.critic_head", "categorical", "agent.atoms agent.value_min agent.value_max"),
    _needs("agent.target_q", "subset", "agent.subset_size"),
    _needs("agent.noise", "ou", "agent.ou_theta"),
    _needs("agent.box_policy", "clipped", "agent.initial_log_std"),
    _with("agent.noise_decay_updates", "agent.noise_final_fraction"),
    _with("agent.tune_alpha", "agent.alpha_lr agent.alpha_loss_factor"),
    _with("agent.tune_alpha", "agent.target_entropy agent.target_entropy_per_dimension"),
    _with("replay.hindsight", "replay.hindsight_fraction replay.success_reward"),
    _with("replay.priority", "replay.priority_exponent"),
    _needs("replay.priority", "per", "replay.importance_exponent replay.importance_updates"),
    _with("agent.reset_every", "agent.reset_networks"),
    Part("agent.kwargs", {"agent.wrapper": (_SET,), "agent.factory": (_SET,)}, "`agent.wrapper`"),
    _with("replay.data", "replay.data_fraction"),
    Part(
        "agent.lr_schedule_updates agent.lr_final_fraction agent.lr_schedule_counts",
        {"agent.lr_schedule": ("linear", "cosine")},
        "`agent.lr_schedule`",
    ),
    Part(
        "agent.return_bound",
        {"agent.normalize_rewards": (True,), "agent.critic_head": ("categorical",)},
        "`agent.normalize_rewards` or a categorical head",
    ),
    Part(
        "agent.tau agent.target_every",
        {"agent.target_critic": (True,), "agent.target_actor": (True,)},
        "a target network",
    ),
    Part(
        "agent.adam_beta1 agent.adam_beta2", {"agent.optimizer": (None,)}, "Adam, and not `agent.optimizer`"
    ),
    Part("agent.minibatches", {"agent.minibatch_size": (None,)}, "`agent.minibatch_size=null`"),
    Part(
        "network.batch_norm_momentum",
        dict.fromkeys(_TORSOS, ("batch_norm", "batch_renorm", "residual_batch_norm")),
        "a `network.torso` with batch norm",
    ),
    Part("network.renorm_warmup", dict.fromkeys(_TORSOS, ("batch_renorm",)), "`network.torso=batch_renorm`"),
)


def refuse_idle_keys(
    settings: Mapping[str, Any], typed: Collection[str], in_file: Collection[str] = ()
) -> None:
    """Of these dotted keys. A file's may be idle if what was `typed` over it has switched their part off."""
    for part in PARTS:
        is_ablation = any(key in typed for key in ("agent.name", *part.switches))
        for key in part.keys.split() if part.is_off(settings) else ():
            if settings.get(key) not in (None, {}, [], ()) and (
                key in typed or (key in in_file and not is_ablation)
            ):
                raise ConfigError(
                    f"`{key}` does nothing without {part.how}. Switch that on, or leave the key out."
                )
