"""PQN-VDN (Gallici et al., 2025): pqn.py for a team, whose value is the sum of its agents' (qmix.py).

A rollout is `[T, B]`, with an axis of `N` agents after that. Unlike the authors' code for SMAX, it has
layer norm in place of batch norm, steps with Adam, and bootstraps where time has run out.
"""

from functools import partial

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.distributions import one_hot_argmax
from fnrl.algorithms.common.joint import JointAlgorithm, JointBatch, JointConfig, TeamParts
from fnrl.algorithms.common.minibatches import draw_orders, scan_rollout
from fnrl.algorithms.common.parts import Algorithm, InputShapes
from fnrl.algorithms.common.q_network import act, only_legal, q_of, q_parts
from fnrl.algorithms.common.rollout_memory import sequence_length_of
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.windows import Windows
from fnrl.algorithms.pqn import PQNConfig
from fnrl.algorithms.qmix import VDN, step_team, team_returns
from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.products import Actions


class PQNVDNConfig(PQNConfig, JointConfig):
    pass


Team = TeamParts[PQNVDNConfig]


def init(team: Team, state: AgentState, key: Key) -> AgentState:
    return state._replace(critic_optimizer=team.optimizer.init((state.critic, None)))


def targets(team: Team, state: AgentState, steps: JointBatch) -> Array:
    """Q(lambda) of the summed rewards, with `V(s') = sum_i max_a Q_i(s', a)` over the legal actions."""
    next_q = team.next_q(state.critic, steps.inputs)  # [T, B, N, A]
    each = q_of(next_q, one_hot_argmax(only_legal(next_q, steps.next_legal))) * steps.goes_on
    return team_returns(VDN, state, steps, each.sum(axis=-1, keepdims=True))


def update(team: Team, state: AgentState, rollout: JointBatch, orders: Array) -> tuple[AgentState, Info]:
    """As PQN's: with memory, each minibatch gets new targets. A minibatch holds all of a step's agents."""
    steps, envs, _ = rollout.reward.shape
    length = sequence_length_of(team.agent, steps)
    fixed_targets = None if length else targets(team, state, rollout)

    def step(
        state: AgentState, minibatch: Tree, real: Array | None, number: Array
    ) -> tuple[AgentState, Tree]:
        batch, target = minibatch if length else take(minibatch, None)  # the agents' networks take `[T, B]`
        if real is not None:
            batch = batch._replace(weight=jnp.where(real[:, None], batch.weight, 0))
        target = targets(team, state, batch) if target is None else target
        state, metrics, _ = step_team(team, VDN, state, batch, target)
        return state, metrics

    size = -(-steps * envs // team.config.minibatches)
    state, each = scan_rollout(
        step, state, (rollout, fixed_targets), orders, size, length, team.config.shards
    )
    return state, Info(jax.tree.map(jnp.mean, each))


def each_agent(
    config: PQNVDNConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm:
    parts = q_parts(config, network, actions, shapes, Windows(rollout_length=config.rollout_length))
    return Algorithm(parts, lambda parts, key, hyper: AgentState(critic=parts.critic.init(key)), act)


def joint(team: Team) -> JointAlgorithm:
    return JointAlgorithm(partial(init, team), partial(update, team), partial(draw_orders, team.agent))
