"""DQN (Mnih et al., 2015). Double Q-learning and a dueling head are switches.

Its one network is the state's `critic`. Like every critic it has a leading axis, here of length 1.
It gives a Q for each of the `A` actions. `...` is `[B]`, or `[T, B]` when it is recurrent. Its `train` reads
the stored s, and its `next` reads s'.
`batch.discount` is `gamma * (1 - terminated)`, from common/windows.py. `batch.mask` leaves padding out of
a mean, and `batch.weight` is the mask times any importance weights.
Unlike the paper, it steps with Adam, clips the gradient's norm, and does not clip rewards.
"""

from functools import partial
from typing import Annotated

import chex
import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import TDConfig
from fnrl.algorithms.common.distributional import Head, TDError
from fnrl.algorithms.common.distributions import Distribution, categorical, one_hot_argmax
from fnrl.algorithms.common.exploration import Draws, Exploration
from fnrl.algorithms.common.noise import Keys
from fnrl.algorithms.common.optimizer import make_optimizer
from fnrl.algorithms.common.parts import Algorithm, InputShapes, Parts, target_of
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.steps import LossInfo, on_every, polyak, regression_info, step_critic
from fnrl.algorithms.common.windows import Windows
from fnrl.core.losses import mean_of_each
from fnrl.core.trees import select, take
from fnrl.core.types import Array, Hyper, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import Encoded, Step, step_shapes
from fnrl.networks.network import Params, ensemble, weights_of, with_outputs
from fnrl.settings.base import TRACED, Count, Fraction, NonNegative, Positive, Real, SmallCount, setting
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.products import Actions


class DQNConfig(TDConfig):
    critic_lr: Annotated[NonNegative, TRACED] = setting(5e-4, "Adam's learning rate for the critics.")
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(10.0, "Clip the gradient to this norm.")
    tau: Annotated[Real, Field(gt=0, le=1), TRACED] = setting(1.0, "How far the target network moves.")
    target_every: SmallCount | None = setting(250, "Updates between moves of the target network.")
    huber_loss: bool = setting(True, "The Huber loss, in place of the squared error.")
    double: bool = setting(False, "The network picks the target's action, and the target network scores it.")
    dueling: bool = setting(False, "The network predicts the state's value, and each action's advantage.")
    epsilon_start: Annotated[Fraction, TRACED] = setting(1.0, "The chance of a random action at first.")
    epsilon_final: Annotated[Fraction, TRACED] = setting(0.05, "That chance once it has fallen.")
    epsilon_decay_updates: Count = setting(10_000, "The updates over which it falls, linearly.")

    def check_network(self, network: NetworkConfig) -> None:
        for key in ("actor", "action_layer", "shared_encoder"):
            if getattr(network, key) != NetworkConfig.model_fields[key].default:
                raise ConfigError(
                    f"`network.{key}` does not apply to {self.name}, whose one network is a critic"
                )


DQN = Parts[DQNConfig]


def init(dqn: DQN, key: Key, hyper: Hyper) -> AgentState:
    critic = dqn.critic.init(key)
    return AgentState(
        critic=critic,
        target_critic=target_of(critic, True),
        critic_optimizer=dqn.critic_optimizer.init(weights_of(critic)),
    )


def dueling(params: Params, features: Encoded, output: Array) -> Array:
    """Wang et al. (2016), equation 9: `Q(s, a) = V(s) + A(s, a) - mean_b A(s, b)`."""
    value, advantage = output[..., :1], output[..., 1:]
    return value + advantage - advantage.mean(axis=-1, keepdims=True)


def only_legal(q: Array, action_mask: Array | None) -> Array:
    return q if action_mask is None else jnp.where(action_mask, q, -jnp.inf)


def act(dqn: DQN, state: AgentState, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
    """Each legal action's Q. Evaluation takes the highest, and training is `epsilon_greedy`."""
    memory, q = take(dqn.critic.step(state.critic, take(memory, None), step), 0)
    return memory, only_legal(q, step.features.action_mask)


def with_epsilon(length: int, hyper: Hyper, updates: Array | None) -> Hyper:
    """A loaded policy has no count of updates, and takes the final epsilon."""
    progress = 1 if updates is None else jnp.minimum(updates.astype(float_dtype()) / float(length), 1)
    start, final = hyper["epsilon_start"], hyper["epsilon_final"]
    return hyper | {"epsilon": start + progress * (final - start)}


def epsilon_greedy(policy: Distribution) -> Exploration:
    def explore(q: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        random_action = policy.uniform(only_legal(noise, q > -jnp.inf))
        return select(draws["coin"] < hyper["epsilon"], random_action, policy.mode(q)), state

    return Exploration(explore, lambda key, batch: {"coin": jax.random.uniform(key, batch, float_dtype())})


def q_of(q: Array, action: Array) -> Array:
    """From every action's Q, that of a one-hot action."""
    return (q * action).sum(axis=-1)


def critic_loss(
    critic: Tree, dqn: DQN, state: AgentState, batch: Batch, keys: Keys
) -> tuple[Array, LossInfo]:
    inputs = batch.critic_inputs
    every_q, statistics = dqn.critic.train(critic, inputs, batch.mask, keys.critic)  # [1, ..., A]
    q = q_of(every_q, batch.action)

    next_q = dqn.critic.next(state.target_critic, inputs, None, keys.target)[0]  # [..., A]
    # Double Q-learning (van Hasselt et al., 2016) lets the network itself choose.
    choosing_q = dqn.critic.next(state.critic, inputs)[0] if dqn.config.double else next_q
    next_action = one_hot_argmax(only_legal(choosing_q, inputs.next_steps.features.action_mask))
    target = jax.lax.stop_gradient(batch.reward + batch.discount * q_of(next_q, next_action))

    chex.assert_equal_shape([q[0], target])
    error = optax.huber_loss(q - target) if dqn.config.huber_loss else (q - target) ** 2
    losses = mean_of_each(error, batch.weight)
    return losses.sum(), regression_info(TDError(error, q, target), losses, batch, statistics)


def update(dqn: DQN, state: AgentState, batch: Batch, noise: None, key: Key) -> tuple[AgentState, Info]:
    """One gradient step of Algorithm 1. With the default `tau` of 1, the target's move is a copy."""
    state, info = step_critic(critic_loss, dqn, state, batch, Keys.split(key))
    moved = partial(polyak, state.target_critic, state.critic, state.hyper["tau"])
    target_critic = on_every(dqn.config.target_every or 1, state, moved, state.target_critic)
    epsilon = dqn.scheduled(state.hyper, state.updates)["epsilon"]
    return state._replace(target_critic=target_critic), info._replace(
        metrics=info.metrics | {"epsilon": epsilon}
    )


def algorithm(
    config: DQNConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[DQN]:
    if not isinstance(actions, DiscreteActions):
        raise ConfigError(
            f"{config.name} needs Discrete actions, but they are {actions.space}. Try sac or ppo."
        )
    windows = Windows.of_replay(config, network)
    inputs = step_shapes(network, shapes.critic, actions.size)
    if jax.tree.leaves(shapes.critic) != jax.tree.leaves(shapes.actor):
        raise ConfigError(f"`env.critic_only` does not apply to {config.name}, which acts with its critic")
    critic = make_network(network, "critic", inputs, actions.size + config.dueling, burn_in=windows.burn_in)
    policy = categorical(actions)
    dqn = Parts(
        config=config,
        network=network,
        actions=actions,
        windows=windows,
        policy=policy,
        exploration=epsilon_greedy(policy),
        critic=ensemble(with_outputs(critic, dueling) if config.dueling else critic, 1),
        critic_count=1,
        head=Head(),
        critic_optimizer=make_optimizer(config, "critic"),
        critic_lists_actions=True,
        needs_key=critic.needs_key or config.random_shift > 0,
        scheduled=partial(with_epsilon, config.epsilon_decay_updates),
    )
    return Algorithm(dqn, init, act, update, draw_noise=lambda dqn, key, rows: None)
