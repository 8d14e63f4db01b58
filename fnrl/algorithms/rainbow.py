"""The parts that make DQN into Rainbow (Hessel et al., 2018), and Munchausen's target. Each works alone too.

Each stands in for a default in dqn.py. Double Q-learning is there too, the dueling head in
common/q_network.py, n-step sums in common/windows.py, and priorities in replay/priorities.py.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.distributional import TDError, categorical_td_error, quantile_td_error
from fnrl.algorithms.common.exploration import Draws, drawing_both
from fnrl.algorithms.common.parts import Parts
from fnrl.algorithms.common.q_network import only_legal
from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.dqn_config import DQNConfig
from fnrl.core.losses import zero_if_illegal
from fnrl.core.types import Array, Key, Tree, float_dtype

DQN = Parts[DQNConfig]
LAYERS = "layers"  # among exploration's draws


def categorical_error(dqn: DQN, q: Array, next_q: Array, batch: Batch, bonus: Array | float) -> TDError:
    """C51 (Bellemare et al., 2017). A transition's priority is its cross-entropy."""
    error = categorical_td_error(q, next_q, batch, bonus, low=dqn.config.value_min, high=dqn.config.value_max)
    return error._replace(priority=error.loss[0])


def quantile_error(dqn: DQN, q: Array, next_q: Array, batch: Batch, bonus: Array | float) -> TDError:
    """QR-DQN (Dabney et al., 2018), whose loss sums over the quantiles. That is the priority too."""
    error = quantile_td_error(q, next_q, batch, bonus, dropped=0)
    loss = dqn.config.quantiles * error.loss
    return error._replace(loss=loss, priority=loss[0])


TD_ERRORS: dict[str, Callable[..., TDError]] = {"categorical": categorical_error, "quantile": quantile_error}


class LayerNoise(NamedTuple):
    """An update's draws for noisy layers: one for each pass through a network, which its batch shares."""

    online: Tree = None
    target: Tree = None
    choice: Tree = None  # for double Q-learning's pass


def draw_layer_noise(dqn: DQN, key: Key, batch: tuple[int, ...] = ()) -> dict[str, tuple[Array, Array]]:
    """Factorised noise (Fortunato et al., 2018), for each layer's inputs and outputs: `sign(x) sqrt|x|`."""
    layers = {name: own for name, own in jax.eval_shape(dqn.critic.init, key).items() if "bias_sigma" in own}
    sizes = [size for own in layers.values() for size in own["kernel"].shape[1:]]
    normal = jax.random.normal(key, (*batch, sum(sizes)), float_dtype())
    ends = [sum(sizes[:count]) for count in range(1, len(sizes))]
    parts = jnp.split(jnp.sign(normal) * jnp.sqrt(jnp.abs(normal)), ends, -1)
    return dict(zip(layers, zip(parts[::2], parts[1::2], strict=True), strict=True))


def draw_update_noise(dqn: DQN, key: Key, rows: tuple[int, ...]) -> LayerNoise:
    return LayerNoise(*(draw_layer_noise(dqn, own) for own in jax.random.split(key, 3)))


def with_a_draw_for_each_env(dqn: DQN) -> DQN:
    """With one draw between them, parallel envs would all explore alike."""

    def draw(key: Key, batch: tuple[int, ...]) -> Draws:
        return {LAYERS: draw_layer_noise(dqn, key, batch)}

    return replace(dqn, exploration=dqn.exploration._replace(draw=drawing_both(dqn.exploration, draw)))


def munchausen_bootstrap(
    dqn: DQN, state: AgentState, batch: Batch, noise: LayerNoise, next_outputs: Array
) -> tuple[Batch, Array, Array]:
    """Vieillard et al. (2020). With `pi = softmax(Q' / T)` over the legal actions:

    y = r + alpha * clip(T log pi(a | s), -l, 0)
          + gamma * (1 - d) * sum_b pi(b | s') (Q'(s', b) - T log pi(b | s'))

    With n steps, only the first reward gains that term.
    """
    inputs, hyper = batch.critic_inputs, state.hyper
    temperature = hyper["munchausen_temperature"]

    def log_policy(outputs: Array, action_mask: Array | None) -> Array:
        q = dqn.head.value(dqn.by_action(outputs))[0]
        return jax.nn.log_softmax(only_legal(q / temperature, action_mask, jnp.finfo(q.dtype).min / 2))

    outputs = dqn.critic.noisy(noise.target).now(state.target_critic, inputs)
    log_pi = log_policy(outputs, dqn.windows.trained(inputs.steps.features.action_mask))
    of_action = temperature * jnp.where(batch.action > 0, log_pi, 0).sum(-1)
    reward = batch.reward + hyper["munchausen_weight"] * jnp.clip(of_action, -hyper["munchausen_clip"], 0)

    next_log_pi = log_policy(next_outputs, inputs.next_steps.features.action_mask)
    next_pi = jnp.exp(next_log_pi)
    entropy_bonus = -temperature * (next_pi * zero_if_illegal(next_log_pi)).sum(-1)
    if dqn.config.critic_head == "categorical":  # the actions' distributions mix, and not their logits
        log_probabilities = jax.nn.log_softmax(dqn.by_action(next_outputs))
        expected = jax.nn.logsumexp(log_probabilities + next_log_pi[..., None], -2)
    else:
        expected = dqn.at_action(next_outputs, next_pi)
    return batch._replace(reward=reward), expected, entropy_bonus
