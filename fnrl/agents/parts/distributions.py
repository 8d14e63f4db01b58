"""The few distributions that policies need. Noise is always an argument."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr

from fnrl.core.losses import clamp
from fnrl.core.types import Array

LOG_STD_RANGE = (-20.0, 2.0)
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def log_tanh_slope(pre_tanh: Array) -> Array:
    """`log(1 - tanh(u)^2)`, in a form that needs no epsilon."""
    return 2 * (math.log(2) - pre_tanh - jax.nn.softplus(-2 * pre_tanh))


def squashed_gaussian(
    mean: Array, log_std: Array, noise: Array, tanh_epsilon: float = 0.0
) -> tuple[Array, Array]:
    """A reparameterised action in [-1, 1], and the log-density of each of its dimensions."""
    log_std = clamp(log_std, *LOG_STD_RANGE)
    pre_tanh = mean + jnp.exp(log_std) * noise
    action = jnp.tanh(pre_tanh)
    slope = jnp.log(1 - jnp.square(action) + tanh_epsilon) if tanh_epsilon else log_tanh_slope(pre_tanh)
    return action, -0.5 * jnp.square(noise) - log_std - _LOG_ROOT_2PI - slope


def clipped_gaussian_log_prob(
    mean: Array, log_std: Array, action: Array, at_low: Array, at_high: Array
) -> Array:
    """For each dimension of a clipped sample: the density inside, and the tail's mass on a bound."""
    score = (action - mean) * jnp.exp(-log_std)
    tail = log_ndtr(jnp.where(at_high, -score, score))
    return jnp.where(at_low | at_high, tail, -0.5 * jnp.square(score) - log_std - _LOG_ROOT_2PI)


def gaussian_entropy(log_std: Array) -> Array:
    return log_std + 0.5 + _LOG_ROOT_2PI


def categorical_entropy(log_probs: Array) -> Array:
    return -(jnp.exp(log_probs) * log_probs).sum(-1)


def one_hot_argmax(scores: Array) -> Array:
    return jax.nn.one_hot(jnp.argmax(scores, -1), scores.shape[-1], dtype=scores.dtype)


def straight_through_gumbel(logits: Array, gumbel: Array, temperature: Array | float) -> Array:
    """A one-hot sample with the gradient of its softmax relaxation (Jang et al., 2017)."""
    soft = jax.nn.softmax((logits + gumbel) / temperature)
    return one_hot_argmax(logits + gumbel) + (soft - jax.lax.stop_gradient(soft))


def ornstein_uhlenbeck(previous: Array, noise: Array, theta: Array, sigma: Array) -> Array:
    """One unit time step of a zero-mean Ornstein-Uhlenbeck process."""
    return (1 - theta) * previous + sigma * noise
