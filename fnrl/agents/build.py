"""From settings and spaces to an `Agent`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from gymnasium import Space

from fnrl.agents.base import Agent
from fnrl.agents.config import (
    AGENT_CONFIGS,
    AgentSettings,
    CustomConfig,
    PPOConfig,
    SACConfig,
    TD3Config,
    TeamConfig,
)
from fnrl.agents.learner import Learner, Sight
from fnrl.agents.named_team import by_name
from fnrl.agents.origin import Origin
from fnrl.agents.ppo import ppo_agent
from fnrl.agents.sac import SAC, DeterministicSAC, DiscreteSAC
from fnrl.agents.solo import solo_agent
from fnrl.agents.td3 import TD3
from fnrl.agents.team import team_agent
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import suggestion
from fnrl.settings.user_code import resolve
from fnrl.spaces.actions import Actions
from fnrl.spaces.tasks import Solo, Task, Team

_PPO_NETWORK = {"hidden": (64, 64), "activation": "tanh", "init": "orthogonal"}


def parse_settings(
    agent: Mapping[str, Any], network: Mapping[str, Any]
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
    layers = NetworkConfig.parse({**(_PPO_NETWORK if on_policy else {}), **network}, "network.")
    # Until its memory has formed, an actor follows the critic's noise, and can saturate for good.
    defaults = {"pre_tanh_penalty": 1e-3} if layers.recurrent and issubclass(kind, TD3Config) else {}
    config = kind.parse({**defaults, **agent, "name": name}, "agent.")
    if on_policy and layers.recurrent:
        raise ConfigError("ppo does not support `network.memory`. Every off-policy agent does.")
    if on_policy and layers.action_layer is not None:
        raise ConfigError("`network.action_layer` does not apply to ppo, whose critic sees no action")
    return config, layers


def _make_learner(config: Any, network: NetworkConfig, actions: Actions, sight: Sight) -> Learner:
    if not isinstance(config, SACConfig):
        return TD3(config, network, actions, sight)
    if config.deterministic and actions.discrete:
        raise ConfigError("`agent.deterministic` needs Box actions")
    family = DiscreteSAC if actions.discrete else DeterministicSAC if config.deterministic else SAC
    return family(config, network, actions, sight)


def _custom_agent(task: Task, config: CustomConfig) -> Agent:
    if isinstance(task, Team):
        raise ConfigError("a custom agent plays alone, but this env has a team")
    factory = resolve(config.factory, "agent.factory")
    try:
        agent = factory(task.observations.space, task.actions.space, **config.kwargs)
    except TypeError as error:
        raise ConfigError(
            f"cannot call `agent.factory` with the spaces and `agent.kwargs`: {error}"
        ) from error
    if not isinstance(agent, Agent):
        raise ConfigError(f"`agent.factory` should return a fnrl.Agent, not {type(agent).__name__}")
    if config.on_policy and agent.window is None:
        raise ConfigError("with `agent.on_policy`, the agent needs a `window`: the length of its rollouts")
    if config.on_policy and jax.tree.leaves(jax.eval_shape(agent.initial_carry)):
        raise ConfigError("with `agent.on_policy`, the agent cannot have a carry: rollouts do not store one")
    return agent


def _with_origin(agent: Agent, task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    return replace(agent, _origin=Origin(task, config, network, agent.act))


def build_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    return _with_origin(_build(task, config, network), task, config, network)


def build_public_agent(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    """As a user's own loop takes it: a team's functions work on dicts by agent name."""
    agent = build_agent(task, config, network)
    return _with_origin(by_name(task, agent), task, config, network) if isinstance(task, Team) else agent


def _build(task: Task, config: AgentSettings, network: NetworkConfig) -> Agent:
    if isinstance(config, CustomConfig):
        return _custom_agent(task, config)
    if isinstance(task, Team):
        if not isinstance(config, TeamConfig):
            raise ConfigError(
                f"{config.name} trains one agent, but this env has a team: use maddpg, matd3 or masac"
            )
        return team_agent(task, config, partial(_make_learner, config, network))
    if isinstance(config, TeamConfig):
        raise ConfigError(f"{config.name} trains a team, but this env has one agent: check `env.suite`")
    if isinstance(config, PPOConfig):
        return ppo_agent(task, config, network)
    features = task.observations.feature_shapes()
    return solo_agent(task, _make_learner(config, network, task.actions, Sight(features, features)))


def _from_keywords(name: str, task: Task, settings: dict[str, Any]) -> Agent:
    known = {key for kind in AGENT_CONFIGS.values() for key in kind.model_fields} | set(
        NetworkConfig.model_fields
    )
    for key in settings.keys() - (known - {"name"}):
        raise ConfigError(f"`{key}` is not a setting of {name}.{suggestion(key, known)}")
    network = {key: value for key, value in settings.items() if key in NetworkConfig.model_fields}
    agent = {key: value for key, value in settings.items() if key not in network}
    return build_public_agent(task, *parse_settings({**agent, "name": name}, network))


def ddpg(observation_space: Space, action_space: Space, **settings: Any) -> Agent:
    """DDPG. `settings` are the keys of a config's `agent` and `network` sections."""
    return _from_keywords("ddpg", Solo(observation_space, action_space), settings)


def td3(observation_space: Space, action_space: Space, **settings: Any) -> Agent:
    """TD3. `settings` are the keys of a config's `agent` and `network` sections."""
    return _from_keywords("td3", Solo(observation_space, action_space), settings)


def sac(observation_space: Space, action_space: Space, **settings: Any) -> Agent:
    """SAC. `settings` are the keys of a config's `agent` and `network` sections."""
    return _from_keywords("sac", Solo(observation_space, action_space), settings)


def ppo(observation_space: Space, action_space: Space, **settings: Any) -> Agent:
    """PPO. Its `update` takes a `[time, env]` rollout that the current parameters collected."""
    return _from_keywords("ppo", Solo(observation_space, action_space), settings)


Spaces = Mapping[str, Space]


def maddpg(
    observation_spaces: Spaces, action_spaces: Spaces, *, state_space: Any = None, **settings: Any
) -> Agent:
    """DDPG for a team. Observations, actions and each field of a batch are dicts by agent name."""
    return _from_keywords("maddpg", Team(observation_spaces, action_spaces, state_space), settings)


def matd3(
    observation_spaces: Spaces, action_spaces: Spaces, *, state_space: Any = None, **settings: Any
) -> Agent:
    """TD3 for a team; see `maddpg`."""
    return _from_keywords("matd3", Team(observation_spaces, action_spaces, state_space), settings)


def masac(
    observation_spaces: Spaces, action_spaces: Spaces, *, state_space: Any = None, **settings: Any
) -> Agent:
    """SAC for a team, in which each agent counts only its own entropy; see `maddpg`."""
    return _from_keywords("masac", Team(observation_spaces, action_spaces, state_space), settings)
