"""Validates the `agent` and `network` sections together, with the defaults that suit the named agent."""

from collections.abc import Mapping
from typing import cast

from fnrl.algorithms.common.config import AgentSettings, MultiAgentConfig
from fnrl.algorithms.registry import FAMILIES, REGISTRY
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import suggestion


def parse_settings(
    agent: Mapping[str, object], network: Mapping[str, object]
) -> tuple[AgentSettings, NetworkConfig]:
    name = str(agent.get("name") or ("custom" if agent.get("factory") else "")).strip().lower()
    if name not in REGISTRY:
        problem = f"is `{name}`" if name else "is missing"
        raise ConfigError(
            f"`agent.name` should be one of {', '.join(REGISTRY)}, but {problem}.{suggestion(name, REGISTRY)}"
        )
    entry = REGISTRY[name]
    for key in agent:
        users = [other for other, family in FAMILIES.items() if key in family.config.model_fields]
        if users and key not in entry.config.model_fields:
            raise ConfigError(f"`agent.{key}` does not apply to {name}, only to {', '.join(users)}")
    if name == "custom" and network:
        raise ConfigError(
            f"`network.{next(iter(network))}` does not apply to a custom agent: use `agent.kwargs`"
        )
    network_defaults = dict(entry.network)
    if "hidden" in network:  # it sizes the critics of a named method too, as it does SAC's
        network_defaults.pop("critic_hidden", None)
    layers = NetworkConfig.parse({**network_defaults, **network}, "network.")
    config = entry.config.parse({**entry.agent, **agent, "name": name}, "agent.")
    if conditional := config.conditional_defaults(agent.keys(), layers):
        config = entry.config.parse({**entry.agent, **conditional, **agent, "name": name}, "agent.")
    config.check_network(layers)
    if entry.each_agent:
        cast(MultiAgentConfig, config).check_multi_agent(layers)
    return config, layers
