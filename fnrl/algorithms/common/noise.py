"""The random numbers of one update. They are drawn before it, so that a loss is a function of arrays."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from fnrl.algorithms.common.distributions import Distribution
from fnrl.algorithms.common.windows import Windows
from fnrl.core.trees import take_rows
from fnrl.core.types import Array, Key, Transition, Tree
from fnrl.errors import ConfigError


class Noise(NamedTuple):
    """Standard normal draws, or Gumbel ones for discrete actions: for the target, and the actor's loss."""

    target: Array
    actor: Array


class NoiseAndKey(NamedTuple):
    """The noise of an agent that has dropout, random shifts or a subset of critics, and their key."""

    noise: Tree
    key: Key


def draw_action_noise(policy: Distribution, windows: Windows, key: Key, rows: tuple[int, ...]) -> Noise:
    """For a batch whose leading axes are `rows`. With memory, a target may bootstrap on a look-ahead row."""
    if windows.sequence_length is None:
        both = policy.noise(key, (2, rows[-1]))
        return Noise(both[0], both[1])
    both = policy.noise(key, (2, rows[0] - windows.burn_in - windows.next_action, rows[-1]))
    return Noise(both[0], both[1, : windows.sequence_length])


class Keys(NamedTuple):
    """For the rest of an update's randomness: the dropout of each pass through a network, and a subset."""

    critic: Key
    target: Key
    subset: Key
    actor: Key
    actor_q: Key

    @classmethod
    def split(cls, key: Key) -> "Keys":
        return cls(*jax.random.split(key, len(cls._fields)))


def noise_and_key(draw: Callable[[Key], Tree], key: Key, needs_key: bool) -> Tree:
    """What `Agent.draw_noise` gives."""
    if not needs_key:
        return draw(key)
    noise_key, rest = jax.random.split(key)
    return NoiseAndKey(draw(noise_key), rest)


def drawn_noise(
    draw: Callable[[Key, Transition], Tree], batch: Transition, key: Key | None, noise: Tree, needs_key: bool
) -> tuple[Tree, Key, Key]:
    """An update's noise, drawn from `key` unless it was given; a key for its shifts; and one for the rest."""
    if noise is None:
        if key is None:
            raise ConfigError("`update` needs a key, or `noise=` from `draw_noise`")
        noise = draw(key, batch)
    if needs_key and not isinstance(noise, NoiseAndKey):
        raise ConfigError(
            "this agent has dropout, random shifts or a subset of critics, "
            "so its `noise` must come from `draw_noise`"
        )
    if not isinstance(noise, NoiseAndKey):
        noise = NoiseAndKey(noise, jax.random.key(0))  # which nothing reads
    shift_key, update_key = jax.random.split(noise.key)
    return noise.noise, shift_key, update_key


def target_noise_at(noise: Tree, bootstrap_row: Array | None) -> Tree:
    """Gives each trained row of a sequence the target noise of the row on which its n-step sum ends."""
    if bootstrap_row is None or not isinstance(noise, Noise):
        return noise
    return Noise(take_rows(noise.target, bootstrap_row), noise.actor)
