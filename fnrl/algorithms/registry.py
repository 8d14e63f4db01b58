"""Every `agent.name`: what it is, and what it reads. Other code asks here, and tests no config's class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fnrl.algorithms import discrete_sac, dqn, ppo, ppo_config, sac, td3
from fnrl.algorithms.common.config import AgentSettings, CustomConfig, UnloadedConfig
from fnrl.algorithms.common.parts import Algorithm, InputShapes
from fnrl.algorithms.methods import METHODS, Defaults
from fnrl.networks.config import NetworkConfig
from fnrl.settings.user_code import names_code
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.products import Actions


@dataclass(frozen=True)
class Entry:
    """`agent`, `network` and `loop` are its defaults, as in a `Method`.

    build       `(config, network, actions, shapes)` to one agent's algorithm.
    each_agent  For a multi-agent method: the name of what each of its agents is.
    factory     For a user's algorithm: `(observation space, action space, config, network)` to its `Agent`.
    acts_with   The network of the state that its policy needs.
    """

    title: str
    config: type[AgentSettings]
    build: Callable[[Any, NetworkConfig, Actions, InputShapes], Algorithm] | None
    reads: Literal["replay", "rollouts"] = "replay"
    each_agent: str | None = None
    factory: Callable[..., Any] | None = None
    acts_with: Literal["actor", "critic"] = "actor"
    agent: Defaults = field(default_factory=dict)
    network: Defaults = field(default_factory=dict)
    loop: Callable[[int], Defaults] = field(default=lambda envs: {})


def _sac(config: sac.SACConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes) -> Algorithm:
    if isinstance(actions, DiscreteActions):
        return discrete_sac.algorithm(config, network, actions, shapes)
    return sac.algorithm(config, network, actions, shapes)


def _ppo(title: str, config: type[AgentSettings], each_agent: str | None = None) -> Entry:
    network = {"hidden": (64, 64), "activation": "tanh", "init": "orthogonal"}
    return Entry(title, config, ppo.algorithm, "rollouts", each_agent, network=network)


FAMILIES = {
    "ddpg": Entry("DDPG (Lillicrap et al., 2016).", td3.DDPGConfig, td3.algorithm),
    "td3": Entry("TD3 (Fujimoto et al., 2018).", td3.TD3Config, td3.algorithm),
    "sac": Entry("Soft actor-critic (Haarnoja et al., 2018).", sac.SACConfig, _sac),
    "dqn": Entry("DQN (Mnih et al., 2015).", dqn.DQNConfig, dqn.algorithm, acts_with="critic"),
    "maddpg": Entry("MADDPG (Lowe et al., 2017).", td3.MADDPGConfig, td3.algorithm, each_agent="ddpg"),
    "matd3": Entry("TD3 with central critics.", td3.MATD3Config, td3.algorithm, each_agent="td3"),
    "masac": Entry("SAC with central critics.", sac.MASACConfig, _sac, each_agent="sac"),
    "ppo": _ppo("PPO (Schulman et al., 2017).", ppo_config.PPOConfig),
    "mappo": _ppo(
        "MAPPO (Yu et al., 2022): PPO with a central value function.", ppo_config.MAPPOConfig, "ppo"
    ),
    "ippo": _ppo(
        "IPPO (de Witt et al., 2020): MAPPO whose critics see only their own agent.",
        ppo_config.IPPOConfig,
        "ppo",
    ),
    "custom": Entry("An agent of your own, from `agent.factory`.", CustomConfig, None),
}


class _Registry(dict[str, Entry]):
    """A name that is `module:callable` gets its own entry when that module is imported."""

    def __missing__(self, name: str) -> Entry:
        if not names_code(name):
            raise KeyError(name)
        return Entry("An algorithm of your own.", UnloadedConfig, None)


_METHODS = {
    name: replace(
        FAMILIES[method.family],
        title=method.title,
        agent=method.agent,
        network=method.network,
        loop=method.loop,
    )
    for name, method in METHODS.items()
}
REGISTRY = _Registry(FAMILIES | _METHODS)


def agent_name(given: object) -> str:
    name = str(given or "").strip()
    return name if names_code(name) else name.lower()


def is_on_policy(config: AgentSettings) -> bool:
    """A custom agent says so itself."""
    return REGISTRY[config.name].reads == "rollouts" or bool(dict(config).get("on_policy"))
