"""PQN (Gallici et al., 2025): Q-learning on parallel envs' rollouts, with no replay or target network.

Layer norm keeps it stable. Its one network is the state's `critic`, whose outputs have a leading axis of 1.
Shapes: a rollout is `[T, B]`, and a minibatch `[M]`. With memory, a minibatch is sequences: `[L, M]`.
`batch.discount` is `gamma * (1 - terminated)`, and `next` reads the true s', also at a time limit.
Unlike the authors' code, it steps with Adam and not RAdam, and bootstraps where time has run out.
"""

from typing import Annotated

import jax
from pydantic import Field

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.distributions import one_hot_argmax
from fnrl.algorithms.common.minibatches import draw_orders, scan_rollout, with_padding_masked
from fnrl.algorithms.common.noise import Keys
from fnrl.algorithms.common.parts import Algorithm, InputShapes, Parts
from fnrl.algorithms.common.q_network import EPSILON_DECAY, QConfig, act, only_legal, q_of, q_parts
from fnrl.algorithms.common.rollout_memory import sequence_length_of, with_memories
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.steps import LossInfo, step_critic
from fnrl.algorithms.common.windows import Windows
from fnrl.core.losses import weighted_mean
from fnrl.core.returns import lambda_returns
from fnrl.core.types import Array, Hyper, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.network import weights_of
from fnrl.settings.base import TRACED, Count, Fraction, SmallCount, setting
from fnrl.spaces.products import Actions

TD_LAMBDA = "How far a target looks along the rewards that followed: 0 is one step, and 1 all that there are."


class PQNConfig(QConfig):
    rollout_length: SmallCount = setting(32, "Steps of each parallel env between updates.")
    epochs: Annotated[Count, Field(le=10_000)] = setting(
        4, "How many passes each update makes over its rollout."
    )
    minibatches: SmallCount = setting(8, "The gradient steps in each pass over a rollout.")
    td_lambda: Annotated[Fraction, TRACED] = setting(0.65, TD_LAMBDA)
    epsilon_decay_updates: Count = setting(100, EPSILON_DECAY)
    shards: Count = setting(
        1, "Equal groups of parallel envs, each of which gives its share of every minibatch."
    )
    sequence_length: SmallCount = setting(
        128, "With `network.memory`: how many steps of each sequence are trained on."
    )

    def check_network(self, network: NetworkConfig) -> None:
        super().check_network(network)
        if self.normalize_rewards and network.reads_reward:
            raise ConfigError(
                f"{self.name} does not support `network.previous_reward` with `agent.normalize_rewards`: "
                "the scale moves during a rollout, so its update would not see what its memory saw. "
                "Set `agent.normalize_rewards=false`."
            )


PQN = Parts[PQNConfig]


def init(pqn: PQN, key: Key, hyper: Hyper) -> AgentState:
    critic = pqn.critic.init(key)
    return AgentState(critic=critic, critic_optimizer=pqn.critic_optimizer.init(weights_of(critic)))


def targets(pqn: PQN, state: AgentState, steps: Batch) -> Array:
    """Peng's Q(lambda) along the first axis, with `V(s') = max_a Q(s', a)` over the legal actions:

    G_t = r_t + gamma * (1 - d_t) * ((1 - lambda) * V(s_t+1) + lambda * G_t+1)

    At an episode's end and on the last step, V stands in for G_t+1. A random action does not cut the trace.
    """
    inputs = steps.critic_inputs
    next_q = pqn.critic.next(state.critic, inputs)[0]  # [T, B, A]
    next_value = q_of(next_q, one_hot_argmax(only_legal(next_q, inputs.next_steps.features.action_mask)))
    ended = steps.terminated | steps.truncated
    return lambda_returns(steps.reward, steps.discount, next_value, ended, state.hyper["td_lambda"])


def critic_loss(
    critic: Tree, pqn: PQN, state: AgentState, batch: Batch, target: Array, keys: Keys
) -> tuple[Array, LossInfo]:
    every_q, statistics = pqn.critic.train(critic, batch.critic_inputs, batch.mask, keys.critic)
    q = q_of(every_q[0], batch.action)
    loss = weighted_mean((q - target) ** 2 / 2, batch.mask)
    return loss, LossInfo({"q": weighted_mean(q, batch.mask)}, statistics, q=q[None], target=target)


def update(pqn: PQN, state: AgentState, rollout: Batch, orders: Array, key: Key) -> tuple[AgentState, Info]:
    """For each epoch's order, one step on each minibatch.

    Without memory, the targets come once from the network that collected the rollout. With memory, each
    minibatch of sequences gets them from the network as it then is.
    """
    rollout, memory = with_memories(pqn, state, rollout)
    fixed_targets = None if pqn.network.recurrent else targets(pqn, state, rollout)

    def step(
        state: AgentState, minibatch: Tree, real: Array | None, number: Array
    ) -> tuple[AgentState, Tree]:
        batch, target = with_padding_masked(minibatch[0], real), minibatch[1]
        target = targets(pqn, state, batch) if target is None else target
        keys = Keys.split(jax.random.fold_in(key, number))
        state, info = step_critic(critic_loss, pqn, state, batch, target, keys)
        return state, info.metrics

    size = -(-rollout.reward.size // pqn.config.minibatches)
    length = sequence_length_of(pqn, len(rollout.reward))
    state, each = scan_rollout(step, state, (rollout, fixed_targets), orders, size, length, pqn.config.shards)
    metrics = {name: values.mean() for name, values in each.items()}
    metrics["epsilon"] = pqn.scheduled(state.hyper, state.updates)["epsilon"]
    return state, Info(metrics, carry=memory)


def algorithm(
    config: PQNConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[PQN]:
    pqn = q_parts(config, network, actions, shapes, Windows(rollout_length=config.rollout_length))
    return Algorithm(pqn, init, act, update, draw_noise=draw_orders)
