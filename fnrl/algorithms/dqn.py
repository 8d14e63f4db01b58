"""DQN (Mnih et al., 2015). Double Q-learning and a dueling head are switches, and rainbow.py has more.

Its one network is the state's `critic`. Like every critic it has a leading axis, here of length 1.
It gives `N` outputs for each of the `A` actions: one Q, or a distribution's logits or quantiles. `...` is
`[B]`, or `[T, B]` when it is recurrent. Its `train` reads the stored s, and its `next` reads s'.
`batch.discount` is `gamma * (1 - terminated)`, from common/windows.py. `batch.mask` leaves padding out of
a mean, and `batch.weight` is the mask times any importance weights.
Unlike the paper, it steps with Adam, clips the gradient's norm, and leaves clipping rewards to the env.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import chex
import jax
import optax

from fnrl.algorithms import rainbow
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.distributional import TDError, make_head
from fnrl.algorithms.common.distributions import one_hot_argmax
from fnrl.algorithms.common.noise import Keys
from fnrl.algorithms.common.parts import Algorithm, InputShapes, Parts, target_of
from fnrl.algorithms.common.q_network import act, only_legal, q_parts
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.steps import Loss, LossInfo, on_every, polyak, regression_info, step_critic
from fnrl.algorithms.common.windows import Windows
from fnrl.algorithms.dqn_config import DQNConfig
from fnrl.algorithms.rainbow import LayerNoise
from fnrl.core.losses import mean_of_each
from fnrl.core.types import Array, Hyper, Key, Tree
from fnrl.networks.config import NetworkConfig
from fnrl.networks.network import weights_of
from fnrl.spaces.products import Actions

DQN = Parts[DQNConfig]


def init(dqn: DQN, key: Key, hyper: Hyper) -> AgentState:
    critic = dqn.critic.init(key)
    return AgentState(
        critic=critic,
        target_critic=target_of(critic, True),
        critic_optimizer=dqn.critic_optimizer.init(weights_of(critic)),
    )


def td_error(dqn: DQN, q: Array, next_q: Array, batch: Batch, bonus: Array | float = 0.0) -> TDError:
    """`y = r + gamma * (1 - d) * Q'(s', a')`. `q` and `next_q` are `[1, ..., 1]`. `bonus` is Munchausen's."""
    q, next_q = q[..., 0], next_q[0, ..., 0]
    chex.assert_equal_shape([q[0], next_q, batch.reward, batch.discount])
    target = jax.lax.stop_gradient(batch.reward + batch.discount * (next_q + bonus))
    return TDError(optax.huber_loss(q - target) if dqn.config.huber_loss else (q - target) ** 2, q, target)


def greedy_bootstrap(
    dqn: DQN, state: AgentState, batch: Batch, noise: LayerNoise, next_outputs: Array
) -> tuple[Batch, Array, float]:
    """`a' = argmax_a Q'(s', a)` among the legal actions, and the target network's outputs for it."""
    inputs, choosing = batch.critic_inputs, next_outputs
    if dqn.config.double:  # the network itself chooses (van Hasselt et al., 2016)
        choosing = dqn.critic.noisy(noise.choice).next(state.critic, inputs)
    next_q = dqn.head.value(dqn.by_action(choosing))[0]  # [..., A]
    next_action = one_hot_argmax(only_legal(next_q, inputs.next_steps.features.action_mask))
    return batch, dqn.at_action(next_outputs, next_action), 0.0


def critic_loss(
    critic: Tree,
    dqn: DQN,
    state: AgentState,
    batch: Batch,
    noise: LayerNoise,
    keys: Keys,
    bootstrap: Callable[..., tuple[Batch, Array, Array | float]] = greedy_bootstrap,
    td_error: Callable[..., TDError] = td_error,
) -> tuple[Array, LossInfo]:
    """`noise` is for noisy layers, and without those `noisy` changes nothing."""
    inputs = batch.critic_inputs
    outputs, statistics = dqn.critic.noisy(noise.online).train(critic, inputs, batch.mask, keys.critic)
    next_outputs = dqn.critic.noisy(noise.target).next(state.target_critic, inputs, None, keys.target)
    batch, next_q, bonus = bootstrap(dqn, state, batch, noise, next_outputs)
    error = td_error(dqn, dqn.at_action(outputs, batch.action), next_q, batch, bonus)
    losses = mean_of_each(error.loss, batch.weight)
    return losses.sum(), regression_info(error, losses, batch, statistics)


def update(
    dqn: DQN, state: AgentState, batch: Batch, noise: LayerNoise, key: Key, critic_loss: Loss = critic_loss
) -> tuple[AgentState, Info]:
    """One gradient step of Algorithm 1. With the default `tau` of 1, the target's move is a copy."""
    state, info = step_critic(critic_loss, dqn, state, batch, noise, Keys.split(key))
    moved = partial(polyak, state.target_critic, state.critic, state.hyper["tau"])
    target_critic = on_every(dqn.config.target_every or 1, state, moved, state.target_critic)
    metrics = info.metrics | {"epsilon": dqn.scheduled(state.hyper, state.updates)["epsilon"]}
    return state._replace(target_critic=target_critic), info._replace(metrics=metrics)


def algorithm(
    config: DQNConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[DQN]:
    windows = Windows.of_replay(config, network)
    sigma = config.noisy_sigma if config.noisy else None
    dqn = q_parts(config, network, actions, shapes, windows, make_head(config), sigma)
    loss = partial(
        critic_loss,
        bootstrap=rainbow.munchausen_bootstrap if config.munchausen else greedy_bootstrap,
        td_error=rainbow.TD_ERRORS.get(config.critic_head, td_error),
    )
    plain = Algorithm(
        dqn, init, act, partial(update, critic_loss=loss), draw_noise=lambda dqn, key, rows: LayerNoise()
    )
    if not config.noisy:
        return plain
    return replace(
        plain,
        parts=rainbow.with_a_draw_for_each_env(dqn),
        draw_noise=rainbow.draw_update_noise,
        explorer=lambda dqn, draws: replace(dqn, critic=dqn.critic.noisy(draws[rainbow.LAYERS])),
    )
