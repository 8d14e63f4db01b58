"""`train.init_from`: the settings that give another run's weights their meaning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fnrl.algorithms.registry import REGISTRY
from fnrl.config.schema import Config
from fnrl.errors import ConfigError
from fnrl.storage.folder import is_run_folder
from fnrl.storage.record import as_trained

# A change of these gives the arrays other shapes or names, by which it is refused.
_SHAPES = (
    *("env.frame_stack", "env.action_repeat", "env.pixels", "env.critic_only"),
    *(
        "agent.normalize_observations",
        "agent.normalize_rewards",
        "agent.return_bound",
        "agent.normalize_values",
    ),
    *("agent.critics", "agent.quantiles", "agent.atoms", "agent.deterministic", "agent.box_policy"),
    *("agent.critic_input", "agent.share_parameters"),
    *("network.hidden", "network.critic_hidden", "network.layer_norm", "network.critic_layer_norm"),
    *("network.action_layer", "network.unit_weights", "network.shared_encoder"),
    *("network.conv_channels", "network.conv_style", "network.image_features"),
    *("network.conv_dense", "network.grid_images", "agent.dueling", "agent.noisy"),
    *("agent.mixer_input", "agent.mixer_size", "agent.hypernetwork_size"),
    *("network.memory", "network.memory_size", "network.encoder", "network.bypass"),
    *("network.previous_action", "network.previous_reward"),
)
# These change what the same arrays compute. Each has the setting, and its value, under which it does.
_FUNCTIONS: dict[str, tuple[str, object] | None] = {
    **dict.fromkeys(("network.activation", "network.torso", "network.critic_torso", "agent.reward_scale")),
    **dict.fromkeys(("agent.critic_head", "agent.action_output", "agent.clip_mean", "agent.soft_log_std")),
    **dict.fromkeys(("agent.value_min", "agent.value_max"), ("agent.critic_head", "categorical")),
    **dict.fromkeys(("agent.log_std_min", "agent.log_std_max"), ("agent.soft_log_std", True)),
    "network.encoder_activation": ("recurrent", True),
}


def _of_the_method(config: Config, source: Mapping[str, Any]) -> set[str]:
    """The keys that make the new agent what its name says, where the source is another."""
    if source["agent.name"] == config.agent.name:
        return set()
    entry = REGISTRY[config.agent.name]
    own = [*(f"agent.{key}" for key in entry.agent), *(f"network.{key}" for key in entry.network)]
    sizes = {"network.hidden", "network.critic_hidden"}
    return {*own, "agent.critics", "agent.critic_input"} - sizes


def with_meaning_of(config: Config, folder: Path) -> Config:
    """Takes each such setting that `config` leaves open from the run in `folder`, and refuses a conflict."""
    trained = as_trained(folder) if is_run_folder(folder) else None
    if trained is None or config.agent.is_custom or trained.settings["agent.name"] == "custom":
        return config
    source, ours = trained.settings, config.flat()
    shared = [key for key in (*_SHAPES, *_FUNCTIONS) if key in source and key in ours]
    left_open = set(shared) - config.given - _of_the_method(config, source)
    # All of them, since a default may follow a key that is taken.
    config = config.with_values({key: source[key] for key in left_open})
    ours = config.flat() | {"recurrent": config.network.recurrent}
    for key, condition in _FUNCTIONS.items():
        if (
            key in shared
            and source[key] != ours[key]
            and (condition is None or ours[condition[0]] == condition[1])
        ):
            raise ConfigError(
                f"the networks of `train.init_from` ({folder}) were trained with {key}={source[key]}, and "
                f"would compute something else with {ours[key]}. Set it as it was."
            )
    return config
