"""`fnrl.sac` and its kin: an `Agent` from spaces and keywords."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import Any, Protocol, Unpack

from gymnasium import Space

from fnrl.agents import keywords
from fnrl.agents.agent import Agent
from fnrl.agents.build import build_public_agent
from fnrl.algorithms.defaults import Draft, parse_settings, resolve_agent
from fnrl.algorithms.registry import FAMILIES, REGISTRY
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import key_suggestion
from fnrl.settings.parts import refuse_idle_keys
from fnrl.spaces.tasks import Solo, Task, Team

_MULTI_AGENT = "Observations, actions and each field of a batch are dicts by agent name."
_ON_POLICY = "Its `update` takes a `[time, env]` rollout of the current parameters."


def _from_keywords(name: str, task: Task, settings: dict[str, object]) -> Agent:
    known = {key for family in FAMILIES.values() for key in family.config.model_fields} - {"name"}
    known |= NetworkConfig.model_fields.keys()
    for key in settings:
        if key not in known:
            raise ConfigError(f"`{key}` is not a setting of {name}.{key_suggestion(key, known)}")
    of_network = {key: value for key, value in settings.items() if key in NetworkConfig.model_fields}
    of_agent = {key: value for key, value in settings.items() if key not in of_network}
    draft = Draft({"agent": {**of_agent, "name": name}, "network": of_network})
    config, network = resolve_agent(draft)
    values = {f"agent.{key}": value for key, value in config} | {
        f"network.{key}": value for key, value in network
    }
    refuse_idle_keys(values, draft.given)
    return build_public_agent(task, config, network)


def _constructor(name: str) -> Any:
    """The function for one name of the registry, with every setting spelled out for `help`."""

    def single_agent(observation_space: Space, action_space: Space, **settings: object) -> Agent:
        return _from_keywords(name, Solo(observation_space, action_space, masks=True), settings)

    def multi_agent(
        observation_spaces: Mapping[str, Space],
        action_spaces: Mapping[str, Space],
        *,
        state_space: Space | None = None,
        **settings: object,
    ) -> Agent:
        return _from_keywords(
            name, Team(observation_spaces, action_spaces, state_space, masks=True), settings
        )

    entry = REGISTRY[name]
    constructor: Any = multi_agent if entry.each_agent else single_agent
    signature = inspect.signature(constructor)
    *parameters, _ = signature.parameters.values()
    lines = [
        entry.title,
        *[_MULTI_AGENT] * bool(entry.each_agent),
        *[_ON_POLICY] * (entry.reads == "rollouts"),
    ]
    lines += ["", "Keywords, which are the keys of a config's `agent` and `network`:", ""]
    for section in parse_settings({"name": name}, {}):
        for key, default in section:
            if key != "name":
                parameters.append(inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default))
                description = type(section).model_fields[key].description
                lines += textwrap.wrap(f"{key}={default!r}: {description}", 100, subsequent_indent="    ")
    constructor.__name__ = constructor.__qualname__ = name
    constructor.__signature__ = signature.replace(parameters=parameters)
    constructor.__doc__ = "\n".join(lines)
    return constructor


class _SAC(Protocol):
    def __call__(
        self, observation_space: Space, action_space: Space, **settings: Unpack[keywords.SAC]
    ) -> Agent: ...


class _TD3(Protocol):
    def __call__(
        self, observation_space: Space, action_space: Space, **settings: Unpack[keywords.TD3]
    ) -> Agent: ...


class _PPO(Protocol):
    def __call__(
        self, observation_space: Space, action_space: Space, **settings: Unpack[keywords.PPO]
    ) -> Agent: ...


class _DQN(Protocol):
    def __call__(
        self, observation_space: Space, action_space: Space, **settings: Unpack[keywords.DQN]
    ) -> Agent: ...


class _MASAC(Protocol):
    def __call__(
        self,
        observation_spaces: Mapping[str, Space],
        action_spaces: Mapping[str, Space],
        **settings: Unpack[keywords.MASAC],
    ) -> Agent: ...


class _MATD3(Protocol):
    def __call__(
        self,
        observation_spaces: Mapping[str, Space],
        action_spaces: Mapping[str, Space],
        **settings: Unpack[keywords.MATD3],
    ) -> Agent: ...


class _MAPPO(Protocol):
    def __call__(
        self,
        observation_spaces: Mapping[str, Space],
        action_spaces: Mapping[str, Space],
        **settings: Unpack[keywords.MAPPO],
    ) -> Agent: ...


sac: _SAC = _constructor("sac")
crossq: _SAC = _constructor("crossq")
droq: _SAC = _constructor("droq")
flashsac: _SAC = _constructor("flashsac")
simba: _SAC = _constructor("simba")
simbav2: _SAC = _constructor("simbav2")
tqc: _SAC = _constructor("tqc")
xqc: _SAC = _constructor("xqc")
td3: _TD3 = _constructor("td3")
ddpg: _TD3 = _constructor("ddpg")
drqv2: _TD3 = _constructor("drqv2")
fasttd3: _TD3 = _constructor("fasttd3")
td3bc: _TD3 = _constructor("td3bc")
ppo: _PPO = _constructor("ppo")
dqn: _DQN = _constructor("dqn")
masac: _MASAC = _constructor("masac")
matd3: _MATD3 = _constructor("matd3")
maddpg: _MATD3 = _constructor("maddpg")
mappo: _MAPPO = _constructor("mappo")
ippo: _MAPPO = _constructor("ippo")
