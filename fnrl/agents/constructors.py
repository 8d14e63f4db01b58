"""`fnrl.sac` and its kin: an `Agent` from spaces and keywords. Editors read them from constructors.pyi."""

from collections.abc import Mapping

from gymnasium import Space

from fnrl.agents.base import Agent
from fnrl.agents.build import build_public_agent
from fnrl.agents.config import AGENT_CONFIGS
from fnrl.agents.parsing import parse_settings
from fnrl.agents.signatures import with_settings
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import suggestion
from fnrl.spaces.tasks import Solo, Task, Team


def _from_keywords(name: str, task: Task, settings: dict[str, object]) -> Agent:
    known = {key for kind in (*AGENT_CONFIGS.values(), NetworkConfig) for key in kind.model_fields} - {"name"}
    for key in settings:
        if key not in known:
            raise ConfigError(f"`{key}` is not a setting of {name}.{suggestion(key, known)}")
    of_network = {key: value for key, value in settings.items() if key in NetworkConfig.model_fields}
    of_agent = {key: value for key, value in settings.items() if key not in of_network}
    return build_public_agent(task, *parse_settings({**of_agent, "name": name}, of_network))


@with_settings
def ddpg(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """DDPG (Lillicrap et al., 2016)."""
    return _from_keywords("ddpg", Solo(observation_space, action_space), settings)


@with_settings
def td3(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """TD3 (Fujimoto et al., 2018)."""
    return _from_keywords("td3", Solo(observation_space, action_space), settings)


@with_settings
def sac(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """Soft actor-critic (Haarnoja et al., 2018), for Box or Discrete actions."""
    return _from_keywords("sac", Solo(observation_space, action_space), settings)


@with_settings
def ppo(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """PPO (Schulman et al., 2017). Its `update` takes a `[time, env]` rollout of the current parameters."""
    return _from_keywords("ppo", Solo(observation_space, action_space), settings)


@with_settings
def maddpg(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """MADDPG (Lowe et al., 2017). Observations, actions and each field of a batch are dicts by agent name."""
    return _from_keywords("maddpg", Team(observation_spaces, action_spaces, state_space), settings)


@with_settings
def matd3(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """TD3 for a team; see `maddpg`."""
    return _from_keywords("matd3", Team(observation_spaces, action_spaces, state_space), settings)


@with_settings
def masac(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """SAC for a team, in which each agent counts only its own entropy; see `maddpg`."""
    return _from_keywords("masac", Team(observation_spaces, action_spaces, state_space), settings)
