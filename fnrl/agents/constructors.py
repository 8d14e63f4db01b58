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
from fnrl.settings.base import key_suggestion
from fnrl.spaces.tasks import Solo, Task, Team


def _from_keywords(name: str, task: Task, settings: dict[str, object]) -> Agent:
    known = {key for kind in (*AGENT_CONFIGS.values(), NetworkConfig) for key in kind.model_fields} - {"name"}
    for key in settings:
        if key not in known:
            raise ConfigError(f"`{key}` is not a setting of {name}.{key_suggestion(key, known)}")
    of_network = {key: value for key, value in settings.items() if key in NetworkConfig.model_fields}
    of_agent = {key: value for key, value in settings.items() if key not in of_network}
    return build_public_agent(task, *parse_settings({**of_agent, "name": name}, of_network))


@with_settings
def ddpg(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """DDPG (Lillicrap et al., 2016)."""
    return _from_keywords("ddpg", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def td3(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """TD3 (Fujimoto et al., 2018)."""
    return _from_keywords("td3", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def sac(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """Soft actor-critic (Haarnoja et al., 2018)."""
    return _from_keywords("sac", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def ppo(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """PPO (Schulman et al., 2017). Its `update` takes a `[time, env]` rollout of the current parameters."""
    return _from_keywords("ppo", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def maddpg(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """MADDPG (Lowe et al., 2017). Observations, actions and each field of a batch are dicts by agent name."""
    return _from_keywords(
        "maddpg", Team(observation_spaces, action_spaces, state_space, masks=True), settings
    )


@with_settings
def matd3(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """TD3 for a team; see `maddpg`."""
    return _from_keywords("matd3", Team(observation_spaces, action_spaces, state_space, masks=True), settings)


@with_settings
def masac(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """SAC for a team, in which each agent counts only its own entropy; see `maddpg`."""
    return _from_keywords("masac", Team(observation_spaces, action_spaces, state_space, masks=True), settings)


@with_settings
def tqc(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """TQC (Kuznetsov et al., 2020): SAC with truncated quantile critics."""
    return _from_keywords("tqc", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def crossq(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """CrossQ (Bhatt et al., 2024): SAC with batch renormalisation, and no target networks."""
    return _from_keywords("crossq", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def droq(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """DroQ (Hiraoka et al., 2022): SAC with dropout in its critics, for 20 updates at each env step."""
    return _from_keywords("droq", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def simba(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """Simba (Lee et al., 2024): SAC with residual networks. Feed `observe` while collecting."""
    return _from_keywords("simba", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def simbav2(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """SimbaV2 (Lee et al., 2025): SAC on a hypersphere. Feed `observe` and `observe_rewards`."""
    return _from_keywords("simbav2", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def xqc(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """XQC (Palenicek et al., 2025): SAC with batch norm and categorical critics. Feed `observe_rewards`."""
    return _from_keywords("xqc", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def flashsac(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """FlashSAC (Kim et al., 2026): SAC with residual, categorical critics. Feed `observe_rewards`."""
    return _from_keywords("flashsac", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def fasttd3(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """FastTD3 (Seo et al., 2025): TD3 with categorical critics, for many env copies. Feed `observe`."""
    return _from_keywords("fasttd3", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def td3bc(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """TD3+BC (Fujimoto and Gu, 2021): TD3 that stays near its data's actions. Feed `observe` the data."""
    return _from_keywords("td3bc", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def drqv2(observation_space: Space, action_space: Space, **settings: object) -> Agent:
    """DrQ-v2 (Yarats et al., 2021): TD3 from pictures, with random shifts and a shared encoder."""
    return _from_keywords("drqv2", Solo(observation_space, action_space, masks=True), settings)


@with_settings
def mappo(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """MAPPO (Yu et al., 2022): PPO for a team, with a central value function; see `maddpg` and `ppo`."""
    return _from_keywords("mappo", Team(observation_spaces, action_spaces, state_space, masks=True), settings)


@with_settings
def ippo(
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
    *,
    state_space: Space | None = None,
    **settings: object,
) -> Agent:
    """IPPO (de Witt et al., 2020): `mappo` whose critics see only their own agent's observation."""
    return _from_keywords("ippo", Team(observation_spaces, action_spaces, state_space, masks=True), settings)
