"""How an agent that is training strays from its deterministic action. Updates always draw fresh noise."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.algorithms.common.distributions import Distribution
from fnrl.core.types import Array, Hyper, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.spaces.masks import choice_counts
from fnrl.spaces.products import Actions

HELD = "held"  # the one entry of an exploration's state that outlasts an episode
_LONGEST_HOLD = 16
# Steps over which each of pink noise's processes forgets. They cover periods of 2 to about 1,000 steps.
_PINK_TIMES = 0.25 * 2.0 ** np.arange(10)

Draws = dict[str, Tree]


class Exploration(NamedTuple):
    """explore(output, noise, draws, state, hyper) -> (action, state)
        `noise` is the policy's own draw. `state` is `None` for a loaded policy, whose carry holds none.
    draw(key, batch) -> draws
        Any further random numbers, each with the leading axes `batch`. It is `None` if there are none.
    initial(batch) -> state
        Zeros, as at an episode's start. It is `None` if no step depends on the one before.
    """

    explore: Callable[[Array, Array, Draws, Tree, Hyper], tuple[Array, Tree]]
    draw: Callable[[Key, tuple[int, ...]], Draws] | None = None
    initial: Callable[[tuple[int, ...]], Tree] = lambda batch: None


def sampling(policy: Distribution) -> Exploration:
    """A stochastic policy explores by itself."""

    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        action, _ = policy.sample(output, noise, hyper)
        return action, state

    return Exploration(explore)


def gaussian_noise(policy: Distribution) -> Exploration:
    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        return policy.mode(output) + hyper["noise_scale"] * noise, state

    return Exploration(explore)


def mixed_noise(policy: Distribution) -> Exploration:
    """For an action of several factors: choices are sampled, and Box parts get Gaussian noise."""

    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        action, _ = policy.sample(output, noise, hyper)
        return policy.perturb(action, hyper["noise_scale"] * noise), state

    return Exploration(explore)


def per_copy_noise(policy: Distribution) -> Exploration:
    """FastTD3's: each parallel env draws its sigma anew for each episode, uniformly between two bounds."""

    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        share = draws["share"]
        if state is not None:
            share = jnp.where(state["share"] > 0, state["share"], share)
            state = state | {"share": share}
        sigma = hyper["noise_scale_min"] + share * (hyper["noise_scale"] - hyper["noise_scale_min"])
        return policy.mode(output) + sigma[..., None] * noise, state

    def draw(key: Key, batch: tuple[int, ...]) -> Draws:
        # It is above 0, which stands for an episode that has none yet.
        return {"share": 1 - jax.random.uniform(key, batch, float_dtype())}

    return Exploration(explore, draw, lambda batch: {"share": _zeros(*batch)})


def ornstein_uhlenbeck_noise(policy: Distribution) -> Exploration:
    """A zero-mean process with a unit time step: `x' = (1 - theta) x + sigma * noise`."""

    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        fresh = hyper["noise_scale"] * noise
        if state is None:
            return policy.mode(output) + fresh, None
        offset = (1 - hyper["ou_theta"]) * state + fresh
        return policy.mode(output) + offset, offset

    return Exploration(explore, initial=lambda batch: _zeros(*batch, policy.outputs))


def drawing_both(
    inner: Exploration, draw: Callable[[Key, tuple[int, ...]], Draws]
) -> Callable[[Key, tuple[int, ...]], Draws]:
    def both(key: Key, batch: tuple[int, ...]) -> Draws:
        inner_key, outer_key = jax.random.split(key)
        return (inner.draw(inner_key, batch) if inner.draw else {}) | draw(outer_key, batch)

    return both


def held(inner: Exploration, size: int) -> Exploration:
    """FlashSAC's: keeps each draw for k steps, with `P(k) ~ 1 / k^2` up to 16. Parallel envs share k."""

    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        if state is not None:
            kept, steps_left = state[HELD]
            noise = jnp.where(steps_left[..., None] > 0, kept, noise)
            steps_left = jnp.where(steps_left > 0, steps_left, draws["steps"]) - 1
            state = state | {HELD: (noise, steps_left)}
        return inner.explore(output, noise, draws, state, hyper)

    def draw(key: Key, batch: tuple[int, ...]) -> Draws:
        lengths = jnp.arange(1, _LONGEST_HOLD + 1, dtype=float_dtype())
        return {"steps": jnp.broadcast_to(jax.random.choice(key, lengths, p=lengths**-2), batch)}

    def initial(batch: tuple[int, ...]) -> Tree:
        return (inner.initial(batch) or {}) | {HELD: (_zeros(*batch, size), _zeros(*batch))}

    return Exploration(explore, drawing_both(inner, draw), initial)


def pink(inner: Exploration, size: int) -> Exploration:
    """Gaussian noise of unit variance whose power falls as 1/f (Eberhard et al., 2023).

    It sums Ornstein-Uhlenbeck processes an octave apart. The authors invert a whole episode's spectrum at
    once, which would need the episode's length, and that much state.
    """
    memory = np.exp(-1 / _PINK_TIMES)[:, None]

    def explore(output: Array, noise: Array, draws: Draws, state: Tree, hyper: Hyper) -> tuple[Array, Tree]:
        if state is not None:
            # An episode's first step remembers nothing, and so already has the full variance.
            kept = jnp.where(state["pink"] != 0, jnp.asarray(memory, noise.dtype), 0)
            processes = kept * state["pink"] + jnp.sqrt(1 - jnp.square(kept)) * draws["pink"]
            noise = processes.sum(-2) * len(memory) ** -0.5
            state = state | {"pink": processes}
        return inner.explore(output, noise, draws, state, hyper)

    def draw(key: Key, batch: tuple[int, ...]) -> Draws:
        shape = (*batch, len(memory), size)
        return {"pink": jax.random.normal(key, shape, float_dtype())}

    def initial(batch: tuple[int, ...]) -> Tree:
        return (inner.initial(batch) or {}) | {"pink": _zeros(*batch, len(memory), size)}

    return Exploration(explore, drawing_both(inner, draw), initial)


def correlated(inner: Exploration, noise: str, actions: Actions) -> Exploration:
    """`inner`, with its draws held or pink if `agent.noise` says so."""
    if noise == "held":
        return held(inner, actions.size)
    if noise != "pink":
        return inner
    if choice_counts(actions):
        raise ConfigError("`agent.noise=pink` needs Box actions. `held` suits Discrete ones too.")
    return pink(inner, actions.size)


def decaying_noise(length: int, final_fraction: float) -> Callable[[Hyper, Array | None], Hyper]:
    """DrQ-v2's: the TD3 family's sigmas fall linearly over `length` updates. A loaded policy has the last."""

    def scheduled(hyper: Hyper, updates: Array | None) -> Hyper:
        progress = 1 if updates is None else jnp.minimum(updates.astype(float_dtype()) / float(length), 1)
        factor = 1 + (final_fraction - 1) * progress
        sigmas = hyper.keys() & {"noise_scale", "noise_scale_min", "target_noise"}
        return hyper | {name: factor * hyper[name] for name in sigmas}

    return scheduled


def _zeros(*shape: int) -> Array:
    return jnp.zeros(shape, float_dtype())
