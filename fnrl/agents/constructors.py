"""`fnrl.sac` and its kin: an `Agent` from spaces and keywords."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import Any, TypeVar, Unpack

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

Signature = TypeVar("Signature")
Spaces = Mapping[str, Space]
_MULTI_AGENT = "Observations, actions and each field of a batch are dicts by agent name."
_ON_POLICY = "Its `update` takes a `[time, env]` rollout of the current parameters."
_OF_ONE = ["    observation_space: The env's.", "    action_space: The env's."]
_OF_A_TEAM = [
    "    observation_spaces: Each agent's, by its name.",
    "    action_spaces: Each agent's, by its name.",
    "    state_space: That of the env's global state, for a critic or a mixer that reads it.",
]


def _example(name: str) -> list[str]:
    entry = REGISTRY[name]
    seen = "Box(0, 255, (84, 84, 3), np.uint8)" if entry.network.get("shared_encoder") else "Box(-1, 1, (4,))"
    done = "Discrete(3)" if entry.acts_with == "critic" else "Box(-1, 1, (2,))"
    spaces = [f"gymnasium.spaces.{space}" for space in (seen, done)]
    spaces = [f'dict.fromkeys(["a", "b"], {space})' for space in spaces] if entry.each_agent else spaces
    return [
        f"observations = {spaces[0]}",
        f"actions = {spaces[1]}",
        f"agent = fnrl.{name}(observations, actions, gamma=0.98, hidden=(64, 64))",
    ]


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


def _constructor(name: str, typed: Signature) -> Signature:
    """The function for one name of the registry, with every setting spelled out for `help`.

    Editors and type checkers see the signature of `typed`.
    """

    def single_agent(observation_space: Space, action_space: Space, **settings: object) -> Agent:
        return _from_keywords(name, Solo(observation_space, action_space, masks=True), settings)

    def multi_agent(
        observation_spaces: Spaces,
        action_spaces: Spaces,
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
    lines += ["", "Its keywords are the keys of a config's `agent` and `network`.", "", "Args:"]
    lines += _OF_A_TEAM if entry.each_agent else _OF_ONE
    for section in parse_settings({"name": name}, {}):
        for key, default in section:
            if key != "name":
                parameters.append(inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default))
                description = type(section).model_fields[key].description
                lines += textwrap.wrap(
                    f"    {key}: {description} Default: {default!r}.", 100, subsequent_indent=" " * 8
                )
    lines += ["", "Examples:", *(f"    >>> {line}" for line in _example(name))]
    constructor.__name__ = constructor.__qualname__ = name
    constructor.__signature__ = signature.replace(parameters=parameters)
    constructor.__doc__ = "\n".join(lines)
    return constructor


def _sac(observation_space: Space, action_space: Space, **settings: Unpack[keywords.SAC]) -> Agent: ...
def _td3(observation_space: Space, action_space: Space, **settings: Unpack[keywords.TD3]) -> Agent: ...
def _ppo(observation_space: Space, action_space: Space, **settings: Unpack[keywords.PPO]) -> Agent: ...
def _dqn(observation_space: Space, action_space: Space, **settings: Unpack[keywords.DQN]) -> Agent: ...
def _pqn(observation_space: Space, action_space: Space, **settings: Unpack[keywords.PQN]) -> Agent: ...
def _vdn(observation_spaces: Spaces, action_spaces: Spaces, **settings: Unpack[keywords.VDN]) -> Agent: ...
def _qmix(observation_spaces: Spaces, action_spaces: Spaces, **settings: Unpack[keywords.QMIX]) -> Agent: ...
def _pqn_vdn(
    observation_spaces: Spaces, action_spaces: Spaces, **settings: Unpack[keywords.PQNVDN]
) -> Agent: ...
def _masac(
    observation_spaces: Spaces, action_spaces: Spaces, **settings: Unpack[keywords.MASAC]
) -> Agent: ...
def _matd3(
    observation_spaces: Spaces, action_spaces: Spaces, **settings: Unpack[keywords.MATD3]
) -> Agent: ...
def _mappo(
    observation_spaces: Spaces, action_spaces: Spaces, **settings: Unpack[keywords.MAPPO]
) -> Agent: ...


sac = _constructor("sac", _sac)
crossq = _constructor("crossq", _sac)
droq = _constructor("droq", _sac)
flashsac = _constructor("flashsac", _sac)
simba = _constructor("simba", _sac)
simbav2 = _constructor("simbav2", _sac)
tqc = _constructor("tqc", _sac)
xqc = _constructor("xqc", _sac)
td3 = _constructor("td3", _td3)
ddpg = _constructor("ddpg", _td3)
drqv2 = _constructor("drqv2", _td3)
fasttd3 = _constructor("fasttd3", _td3)
td3bc = _constructor("td3bc", _td3)
ppo = _constructor("ppo", _ppo)
dqn = _constructor("dqn", _dqn)
masac = _constructor("masac", _masac)
matd3 = _constructor("matd3", _matd3)
maddpg = _constructor("maddpg", _matd3)
mappo = _constructor("mappo", _mappo)
ippo = _constructor("ippo", _mappo)
rainbow = _constructor("rainbow", _dqn)
pqn = _constructor("pqn", _pqn)
idqn = _constructor("idqn", _vdn)
vdn = _constructor("vdn", _vdn)
qmix = _constructor("qmix", _qmix)
pqn_vdn = _constructor("pqn_vdn", _pqn_vdn)
