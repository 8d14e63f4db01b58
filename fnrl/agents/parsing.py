"""Validates the `agent` and `network` sections together. It builds nothing, and so imports no flax."""

from collections.abc import Mapping

from fnrl.agents.config import (
    AGENT_CONFIGS,
    ALGORITHM_CONFIGS,
    AgentSettings,
    CustomConfig,
    OffPolicyConfig,
    PPOConfig,
    SACConfig,
    TD3Config,
    TeamConfig,
)
from fnrl.agents.methods import METHODS, Defaults
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import suggestion

_RANGE = {"value_min", "value_max"}
_PPO_NETWORK = {"hidden": (64, 64), "activation": "tanh", "init": "orthogonal"}


def defaults_of(name: str) -> tuple[Defaults, Defaults]:
    """Where an agent's `agent` and `network` defaults differ from those of their classes."""
    if name in METHODS:
        return METHODS[name].agent, METHODS[name].network
    return {}, _PPO_NETWORK if issubclass(AGENT_CONFIGS[name], PPOConfig) else {}


def parse_settings(
    agent: Mapping[str, object], network: Mapping[str, object]
) -> tuple[AgentSettings, NetworkConfig]:
    """Validate the `agent` and `network` sections, with the defaults that suit the named agent."""
    name = str(agent.get("name") or ("custom" if agent.get("factory") else "")).strip().lower()
    if name not in AGENT_CONFIGS:
        problem = f"is `{name}`" if name else "is missing"
        raise ConfigError(
            f"`agent.name` should be one of {', '.join(AGENT_CONFIGS)}, but {problem}."
            + suggestion(name, AGENT_CONFIGS)
        )
    kind = AGENT_CONFIGS[name]
    for key in agent:
        users = [other for other, own in ALGORITHM_CONFIGS.items() if key in own.model_fields]
        if users and key not in kind.model_fields:
            raise ConfigError(f"`agent.{key}` does not apply to {name}, only to {', '.join(users)}")
    if kind is CustomConfig and network:
        raise ConfigError(
            f"`network.{next(iter(network))}` does not apply to a custom agent: use `agent.kwargs`"
        )
    defaults, network_defaults = map(dict, defaults_of(name))
    if "hidden" in network:  # it sizes the critics of a named method too, as it does SAC's
        network_defaults.pop("critic_hidden", None)
    layers = NetworkConfig.parse({**network_defaults, **network}, "network.")
    if layers.recurrent and issubclass(kind, TD3Config):
        # Until its memory has formed, an actor follows the critic's noise, and can saturate for good.
        defaults["pre_tanh_penalty"] = 1e-3
    config = kind.parse({**defaults, **agent, "name": name}, "agent.")
    if "minibatches" in agent and "minibatch_size" not in agent:
        defaults["minibatch_size"] = None
        config = kind.parse({**defaults, **agent, "name": name}, "agent.")
    if (
        isinstance(config, OffPolicyConfig)
        and config.critic_head == "categorical"
        and not _RANGE & agent.keys()
    ):
        defaults["return_bound"] = config.value_max
        if isinstance(config, SACConfig):  # the entropy bonus is not scaled, and has to fit the range too
            defaults["alpha"] = 0.01
        config = kind.parse({**defaults, **agent, "name": name}, "agent.")
    if isinstance(config, PPOConfig):
        _check_ppo_network(layers)
        if config.normalize_rewards and layers.reads_reward:
            raise ConfigError(
                f"{name} does not support `network.previous_reward` with `agent.normalize_rewards`: "
                "the scale moves during a rollout, so its update would not see what its memory saw"
            )
    if isinstance(config, TeamConfig) and layers.shared_encoder:
        raise ConfigError(
            f"`network.shared_encoder` does not apply to {name}, whose critics see a whole team"
        )
    if isinstance(config, TeamConfig) and getattr(config, "critic_bc_weight", None) is not None:
        raise ConfigError(f"`agent.critic_bc_weight` needs a single agent, and {name} trains a team")
    return config, layers


def _check_ppo_network(network: NetworkConfig) -> None:
    if network.shared_encoder:
        raise ConfigError("ppo does not support `network.shared_encoder`. Its networks each have their own.")
    if network.action_layer is not None:
        raise ConfigError("`network.action_layer` does not apply to ppo, whose critic sees no action")
    if network.has_batch_norm or network.for_critic().has_batch_norm or network.critic_dropout:
        raise ConfigError(
            "ppo does not support a `network.torso` with batch norm, or `network.critic_dropout`: "
            "its networks have to give the same output in an update as in the rollout"
        )
