"""Validates the `agent` and `network` sections together. It builds nothing, and so imports no flax."""

from collections.abc import Mapping

from fnrl.agents.config import AGENT_CONFIGS, AgentSettings, CustomConfig, PPOConfig, TD3Config
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import suggestion

PPO_NETWORK = {"hidden": (64, 64), "activation": "tanh", "init": "orthogonal"}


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
    for key in agent:
        users = [other for other, kind in AGENT_CONFIGS.items() if key in kind.model_fields]
        if users and name not in users:
            raise ConfigError(f"`agent.{key}` does not apply to {name}, only to {', '.join(users)}")
    kind = AGENT_CONFIGS[name]
    if kind is CustomConfig and network:
        raise ConfigError(
            f"`network.{next(iter(network))}` does not apply to a custom agent: use `agent.kwargs`"
        )
    on_policy = issubclass(kind, PPOConfig)
    layers = NetworkConfig.parse({**(PPO_NETWORK if on_policy else {}), **network}, "network.")
    # Until its memory has formed, an actor follows the critic's noise, and can saturate for good.
    defaults = {"pre_tanh_penalty": 1e-3} if layers.recurrent and issubclass(kind, TD3Config) else {}
    config = kind.parse({**defaults, **agent, "name": name}, "agent.")
    if on_policy and layers.recurrent:
        raise ConfigError("ppo does not support `network.memory`. Every off-policy agent does.")
    if on_policy and layers.action_layer is not None:
        raise ConfigError("`network.action_layer` does not apply to ppo, whose critic sees no action")
    return config, layers
