"""Every `agent.name`: what it is, and what it reads. Other code asks here, and tests no config's class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fnrl.algorithms import discrete_sac, dqn, dqn_config, ppo, ppo_config, pqn, pqn_vdn, qmix, sac, td3
from fnrl.algorithms.common.config import AgentSettings, CustomConfig, UnloadedConfig
from fnrl.algorithms.common.joint import JointAlgorithm, TeamParts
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
    joint       For one whose agents learn from one loss: the team's parts to its update.
    factory     For a user's algorithm: `(observation space, action space, config, network)` to its `Agent`.
    acts_with   The network of the state that its policy needs.
    anneals     Whether its learning rate falls to 0 by default, in a run whose length is known.
    """

    title: str
    config: type[AgentSettings]
    build: Callable[[Any, NetworkConfig, Actions, InputShapes], Algorithm] | None
    reads: Literal["replay", "rollouts"] = "replay"
    each_agent: str | None = None
    joint: Callable[[TeamParts[Any]], JointAlgorithm] | None = None
    factory: Callable[..., Any] | None = None
    acts_with: Literal["actor", "critic"] = "actor"
    anneals: bool = False
    agent: Defaults = field(default_factory=dict)
    network: Defaults = field(default_factory=dict)
    loop: Callable[[int], Defaults] = field(default=lambda envs: {})


def _sac(config: sac.SACConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes) -> Algorithm:
    if isinstance(actions, DiscreteActions):
        return discrete_sac.algorithm(config, network, actions, shapes)
    return sac.algorithm(config, network, actions, shapes)


def _ppo(title: str, config: type[AgentSettings], each_agent: str | None = None) -> Entry:
    network: dict[str, Any] = {"hidden": (64, 64), "activation": "tanh", "init": "orthogonal"}
    network |= {} if each_agent else {"shared_encoder": None}
    return Entry(title, config, ppo.algorithm, "rollouts", each_agent, network=network)


def _team_q(title: str, config: type[AgentSettings], joint: Callable[..., JointAlgorithm]) -> Entry:
    """With PyMARL's network: a linear layer, a GRU and the head."""
    network = {"memory": "gru", "hidden": (), "bypass": False}
    return Entry(
        title,
        config,
        qmix.each_agent,
        "replay",
        "dqn",
        joint,
        acts_with="critic",
        network=network,
        loop=lambda envs: {"replay.batch_size": 32, "train.updates_per_step": 0.1},
    )


_PQN = Entry(
    "PQN (Gallici et al., 2025): Q-learning on parallel envs, with no replay buffer.",
    pqn.PQNConfig,
    pqn.algorithm,
    "rollouts",
    acts_with="critic",
    anneals=True,
    # Layer norm lets Q move only slowly, so returns of 100 hide a rare success unless they are scaled.
    agent={"normalize_rewards": True, "td_lambda": 0.9, "epsilon_final": 0.2},
    network={"hidden": (128, 128), "layer_norm": True},
    loop=lambda envs: {"env.count": 32, "train.steps": 512_000, "eval.every": 51_200, "log.every": 10_240},
)

FAMILIES = {
    "ddpg": Entry("DDPG (Lillicrap et al., 2016).", td3.DDPGConfig, td3.algorithm),
    "td3": Entry("TD3 (Fujimoto et al., 2018).", td3.TD3Config, td3.algorithm),
    "sac": Entry("Soft actor-critic (Haarnoja et al., 2018).", sac.SACConfig, _sac),
    "dqn": Entry("DQN (Mnih et al., 2015).", dqn_config.DQNConfig, dqn.algorithm, acts_with="critic"),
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
    "pqn": _PQN,
    "idqn": _team_q("Independent Q-learning (Tan, 1993), with DQN's targets.", qmix.VDNConfig, qmix.idqn),
    "vdn": _team_q("VDN (Sunehag et al., 2018): the team's Q is its agents' sum.", qmix.VDNConfig, qmix.vdn),
    "qmix": _team_q(
        "QMIX (Rashid et al., 2018): the team's Q is a monotonic mix.", qmix.QMIXConfig, qmix.qmix
    ),
    "pqn_vdn": replace(
        _PQN,
        title="PQN-VDN (Gallici et al., 2025): PQN on the sum of a team's values.",
        config=pqn_vdn.PQNVDNConfig,
        build=pqn_vdn.each_agent,
        each_agent="pqn",
        joint=pqn_vdn.joint,
        agent={},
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
    return REGISTRY[config.name].reads == "rollouts" or bool(getattr(config, "on_policy", False))
