"""Action distributions: what an actor's output means.

Actions are in normalised units: in [-1, 1] for a Box, and one-hot for Discrete. Noise is always an
argument. A Box dimension whose bounds are equal is 0 in every action and counts in no probability.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, log_ndtr

from fnrl.backend import cpu_random
from fnrl.core.losses import clamp, zero_if_illegal
from fnrl.core.types import Array, Hyper, Key, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.actions import BoxActions, DiscreteActions, IntegerBoxActions

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_SATURATED = 0.999

Sample = Callable[[Array, Array, Hyper], tuple[Array, Array]]


def _no_closed_form(*arguments: Array) -> Array:
    raise NotImplementedError("this distribution gives log-probabilities only with its samples")


class Distribution(NamedTuple):
    """`output` is the actor's, `[..., outputs]`. Actions and noise are `[..., A]`, and the rest `[...]`."""

    outputs: int
    noise: Callable[[Key, tuple[int, ...]], Array]  # (key, batch shape) -> noise
    sample: Sample  # (output, noise, hyper) -> (action, its log-probability)
    mode: Callable[[Array], Array]  # output -> the deterministic action
    uniform: Callable[[Array], Array]  # noise -> a uniform action, so the warm-up needs no second draw
    perturb: Callable[[Array, Array], Array]  # (action, offset) -> a nearby action that is allowed
    penalty: Callable[[Array], Array]  # output -> its mean square before tanh or softmax
    log_prob: Callable[[Array, Array], Array] = _no_closed_form  # (output, an action in the env's units)
    entropy: Callable[[Array], Array] = _no_closed_form
    kl: Callable[[Array, Array], Array] = _no_closed_form  # (output p, output q) -> KL(p || q)
    mask: Callable[[Array, Array], Array] = lambda output, legal: output  # `legal` is [..., A] flags


def log_tanh_slope(pre_tanh: Array) -> Array:
    """`log(1 - tanh(u)^2)`, in a form that needs no epsilon."""
    return 2 * (math.log(2) - pre_tanh - jax.nn.softplus(-2 * pre_tanh))


def sample_squashed_gaussian(
    mean: Array, log_std: Array, noise: Array, tanh_epsilon: float = 0.0
) -> tuple[Array, Array]:
    """`a = tanh(mean + std * noise)`, and the log-density of each of its dimensions."""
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


def log_normal_mass(lower: Array, upper: Array, no_lower: Array, no_upper: Array) -> Array:
    """`log P(lower < z < upper)` for a standard normal z. The flags stand for an infinite end."""
    # Mirrored into the left tail, where the logarithm keeps its digits.
    mirror = no_upper | (~no_lower & (lower > 0))
    near = log_ndtr(jnp.where(mirror, -lower, upper))
    far = log_ndtr(jnp.where(mirror, -upper, lower))
    between = jnp.log(-jnp.expm1(jnp.minimum(far - near, -jnp.finfo(near.dtype).eps)))
    return near + jnp.where(no_lower | no_upper, 0, between)


def gaussian_kl(p: Tree, q: Tree) -> Array:
    """For each dimension. `p` and `q` are pairs, of the mean and the log standard deviation."""
    (mean_p, log_std_p), (mean_q, log_std_q) = p, q
    log_ratio = 2 * (log_std_p - log_std_q)  # of the variances
    return 0.5 * (jnp.expm1(log_ratio) - log_ratio + jnp.square((mean_p - mean_q) * jnp.exp(-log_std_q)))


def categorical_kl(logits_p: Array, logits_q: Array) -> Array:
    """As the sum of `p * (r - 1 - log r)` for `r = q / p`, which keeps its digits where q is close to p."""
    log_p, log_q = jax.nn.log_softmax(logits_p), jax.nn.log_softmax(logits_q)
    log_ratio = zero_if_illegal(log_q) - zero_if_illegal(log_p)
    near = jnp.exp(log_p) * jnp.expm1(jnp.minimum(log_ratio, 1))
    return (jnp.where(log_ratio < 1, near, jnp.exp(log_q) - jnp.exp(log_p)) - jnp.exp(log_p) * log_ratio).sum(
        -1
    )


def categorical_entropy(log_probs: Array) -> Array:
    return -(jnp.exp(log_probs) * zero_if_illegal(log_probs)).sum(-1)


def one_hot_argmax(scores: Array) -> Array:
    return jax.nn.one_hot(jnp.argmax(scores, -1), scores.shape[-1], dtype=scores.dtype)


def _over_a_box(
    actions: BoxActions, outputs: int, sample: Sample, mode: Callable[[Array], Array]
) -> Distribution:
    return Distribution(
        outputs=outputs,
        noise=lambda key, batch: cpu_random.draw(jax.random.normal, key, (*batch, actions.size)),
        sample=sample,
        mode=mode,
        uniform=lambda noise: erf(noise * 0.5**0.5),
        perturb=lambda action, offset: actions.mask_fixed(jnp.clip(action + offset, -1, 1)),
        penalty=lambda output: jnp.square(output[..., : actions.size]).mean(-1),
    )


def soft_clamp(values: Array, low: float, high: float) -> Array:
    """Unlike a clamp, it has a gradient everywhere, and an input of 0 gives the middle of the range."""
    return low + (high - low) * (1 + jnp.tanh(values)) / 2


def squashed_gaussian(
    actions: BoxActions,
    tanh_epsilon: float = 0.0,
    log_std_range: tuple[float, float] = (-20.0, 2.0),
    soft: bool = False,
    clip_mean: float | None = None,
) -> Distribution:
    """SAC's policy. The output is the mean and then the log standard deviation, before tanh."""
    bound = soft_clamp if soft else clamp

    def bounded(mean: Array) -> Array:
        return mean if clip_mean is None else clamp(mean, -clip_mean, clip_mean)

    def sample(output: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        mean, log_std = jnp.split(output, 2, -1)
        log_std = bound(log_std, *log_std_range)
        action, log_density = sample_squashed_gaussian(bounded(mean), log_std, noise, tanh_epsilon)
        return actions.mask_fixed(action), actions.mask_fixed(log_density).sum(-1)

    return _over_a_box(
        actions, 2 * actions.size, sample, lambda output: jnp.tanh(bounded(output[..., : actions.size]))
    )


def deterministic(actions: BoxActions, squash: str = "tanh") -> Distribution:
    """DDPG's policy. A sample is the squashed output itself, with a log-probability of 0."""

    def mode(output: Array) -> Array:
        return jnp.tanh(output) if squash == "tanh" else 2 * jax.nn.softmax(output) - 1

    def sample(output: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        return actions.mask_fixed(mode(output)), jnp.zeros_like(output[..., 0])

    return _over_a_box(actions, actions.size, sample, mode)


def jittered(actions: BoxActions) -> Distribution:
    """SAC's deterministic ablation: tanh, plus a little clipped noise that counts as no entropy.

    The sum is not clipped, so in an update the critics are asked about actions up to 1.25.
    """

    def sample(output: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        action = jnp.tanh(output) + jnp.clip(0.1 * noise, -0.25, 0.25)
        return actions.mask_fixed(action), jnp.zeros_like(output[..., 0])

    return _over_a_box(actions, actions.size, sample, jnp.tanh)


def clipped_gaussian(actions: BoxActions) -> Distribution:
    """PPO's policy. The output is a pair, of the mean and the log standard deviation.

    A sample that is clipped to a bound counts with the mass beyond it (Fujita and Maeda, 2018). An
    integer counts with all the mass that is rounded to it.
    """

    def total_log_prob(output: Tree, action: Array, at_low: Array, at_high: Array) -> Array:
        mean, log_std = output
        return actions.mask_fixed(clipped_gaussian_log_prob(mean, log_std, action, at_low, at_high)).sum(-1)

    def sample(output: Tree, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        mean, log_std = output
        action = mean + jnp.exp(log_std) * noise
        clipped = jnp.clip(action, -1, 1)
        return actions.mask_fixed(clipped), total_log_prob(output, clipped, action <= -1, action >= 1)

    def log_prob(output: Tree, executed: Array) -> Array:
        if isinstance(actions, IntegerBoxActions):
            mean, log_std = output
            ends = actions.rounded_from(executed)
            lower, upper = ((actions.encode(end) - mean) * jnp.exp(-log_std) for end in ends)
            mass = log_normal_mass(lower, upper, actions.at_bounds(ends[0])[0], actions.at_bounds(ends[1])[1])
            return actions.mask_fixed(mass).sum(-1)
        return total_log_prob(output, actions.encode(executed), *actions.at_bounds(executed))

    def entropy(output: Tree) -> Array:
        _, log_std = output
        return actions.mask_fixed(log_std + 0.5 + _LOG_ROOT_2PI).sum(-1)

    distribution = _over_a_box(actions, actions.size, sample, lambda output: output[0])
    return distribution._replace(
        log_prob=log_prob, entropy=entropy, kl=lambda p, q: actions.mask_fixed(gaussian_kl(p, q)).sum(-1)
    )


def tanh_gaussian(actions: BoxActions) -> Distribution:
    """Brax's policy for PPO. The output is the mean, and then s, where `std = softplus(s) + 0.001`.

    Near a bound, a stored action no longer tells what it was before tanh. So one beyond `_SATURATED` counts
    with the mass of all such actions. The entropy is by quadrature, where Brax takes one sample.
    """
    if isinstance(actions, IntegerBoxActions):
        raise ConfigError("`agent.box_policy=tanh` needs actions that are floats, and these are integers")

    def normal(output: Array) -> tuple[Array, Array]:
        mean, spread = jnp.split(output, 2, -1)
        return mean, jnp.log(jax.nn.softplus(spread) + 0.001)

    def total_log_prob(output: Array, action: Array) -> Array:
        at_low, at_high = action <= -_SATURATED, action >= _SATURATED
        pre_tanh = jnp.arctanh(jnp.clip(action, -_SATURATED, _SATURATED))
        log_prob = clipped_gaussian_log_prob(*normal(output), pre_tanh, at_low, at_high)
        return actions.mask_fixed(log_prob - jnp.where(at_low | at_high, 0, log_tanh_slope(pre_tanh))).sum(-1)

    def sample(output: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        action, _ = sample_squashed_gaussian(*normal(output), noise)
        return actions.mask_fixed(action), total_log_prob(output, action)

    def entropy(output: Array) -> Array:
        mean, log_std = normal(output)
        points, weights = (each.astype(mean.dtype) for each in np.polynomial.hermite_e.hermegauss(8))
        slopes = log_tanh_slope(mean[..., None] + jnp.exp(log_std)[..., None] * points)
        expected_slope = (slopes * weights).sum(-1) / weights.sum()
        return actions.mask_fixed(log_std + 0.5 + _LOG_ROOT_2PI + expected_slope).sum(-1)

    distribution = _over_a_box(
        actions, 2 * actions.size, sample, lambda output: jnp.tanh(output[..., : actions.size])
    )
    return distribution._replace(
        log_prob=lambda output, executed: total_log_prob(output, actions.encode(executed)),
        entropy=entropy,
        kl=lambda p, q: actions.mask_fixed(gaussian_kl(normal(p), normal(q))).sum(-1),
    )


def categorical(actions: DiscreteActions) -> Distribution:
    """The output is logits, and an illegal action's is `-inf`. Noise is Gumbel."""

    def log_prob_of(logits: Array, one_hot: Array) -> Array:
        return jnp.where(one_hot > 0, jax.nn.log_softmax(logits), 0).sum(-1)

    def sample(logits: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        action = one_hot_argmax(logits + noise)
        return action, log_prob_of(logits, action)

    return Distribution(
        outputs=actions.size,
        noise=lambda key, batch: cpu_random.draw(jax.random.gumbel, key, (*batch, actions.size)),
        sample=sample,
        mode=one_hot_argmax,
        uniform=one_hot_argmax,
        perturb=lambda action, offset: action,  # no choice is near another
        penalty=lambda logits: jnp.square(zero_if_illegal(logits)).mean(-1),
        log_prob=lambda logits, executed: log_prob_of(logits, actions.encode(executed)),
        entropy=lambda logits: categorical_entropy(jax.nn.log_softmax(logits)),
        kl=categorical_kl,
        mask=lambda logits, allowed: jnp.where(allowed, logits, -jnp.inf),
    )


def gumbel_softmax(actions: DiscreteActions) -> Distribution:
    """A categorical whose one-hot sample has the gradient of its softmax relaxation (Jang et al., 2017)."""
    exact = categorical(actions)

    def sample(logits: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        action, log_prob = exact.sample(logits, noise, hyper)
        relaxed = jax.nn.softmax((logits + noise) / hyper["gumbel_temperature"])
        return action + (relaxed - jax.lax.stop_gradient(relaxed)), log_prob

    return exact._replace(sample=sample)


def relaxed_choice(actions: DiscreteActions) -> Distribution:
    """SAC's, for a choice that is one factor among several: `gumbel_softmax` at temperature 1.

    In place of that sample's log-probability it gives the expectation, which is exact and has no variance.
    """
    relaxed = gumbel_softmax(actions)

    def sample(logits: Array, noise: Array, hyper: Hyper) -> tuple[Array, Array]:
        action, _ = relaxed.sample(logits, noise, {"gumbel_temperature": jnp.ones((), logits.dtype)})
        return action, -relaxed.entropy(logits)

    return relaxed._replace(sample=sample)
