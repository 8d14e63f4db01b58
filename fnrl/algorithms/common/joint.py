"""What a team's joint update works on: one loss moves all of its agents' networks.

`N` counts agents and `A` the actions of the agent that has most. Steps are `[T, B]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from fnrl.algorithms.common.config import SHARE
from fnrl.algorithms.common.optimizer import Optimizer
from fnrl.algorithms.common.parts import Parts
from fnrl.algorithms.common.q_network import QConfig
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.core.types import Array, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.settings.base import setting

MixerInput = Literal["state", "observations"]


class JointConfig(QConfig):
    share_parameters: bool = setting(True, SHARE)

    @property
    def alternative(self) -> str:
        return "mappo or masac"

    def check_multi_agent(self, network: NetworkConfig) -> None:
        unsupported = {
            "a `network.torso` with batch norm": network.for_critic().has_batch_norm,
            "`network.critic_dropout`": network.critic_dropout,
            "`network.unit_weights`": network.unit_weights,
            "`agent.critic_loss`": self.critic_loss,
        }
        for what in filter(unsupported.get, unsupported):
            raise ConfigError(f"{self.name} has one loss for the whole team, and does not support {what}")


ConfigT = TypeVar("ConfigT", bound=JointConfig, covariant=True)


class JointBatch(NamedTuple):
    inputs: Tree  # what the agents' networks read
    action: Array  # [T, B, N, A], one-hot
    next_legal: Array  # [T, B, N, A]
    reward: Array  # [T, B, N]
    present: Array  # [T, B, N]: 1 if the agent took this step
    goes_on: Array  # [T, B, N]: 1 if it has a future, as one that was only cut short does
    ended: Array  # [T, B, N]: whether no return may run past this step
    weight: Array  # [T, B, N]: `present`, times any importance weight
    state: Array  # [T, B, S]: what a mixer reads
    next_state: Array


@dataclass(frozen=True)
class TeamParts(Generic[ConfigT]):
    """`q(critic, inputs)` and `next_q` give every agent's Q of each action at s and at s', `[T, B, N, A]`."""

    config: ConfigT
    agent: Parts  # those of the first agent, for what all have in common
    q: Callable[[Tree, Tree], Array]
    next_q: Callable[[Tree, Tree], Array]
    optimizer: Optimizer
    size: int
    state_size: int


class JointAlgorithm(NamedTuple):
    """init(state, key) -> state
        Adds the optimiser, and any targets and mixer, to a state that holds the agents' networks.
    update(state, batch, noise) -> (state, info)
    draw_noise(key, rows) -> noise
    """

    init: Callable[[AgentState, Key], AgentState]
    update: Callable[[AgentState, JointBatch, Tree], tuple[AgentState, Info]]
    draw_noise: Callable[[Key, tuple[int, ...]], Tree] = lambda key, rows: None
