"""The random numbers of one update. They are drawn before it, so that a loss is a function of arrays."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from fnrl.agents.parts.distributions import Distribution
from fnrl.agents.parts.windows import Windows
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


def with_network_key(noise: Tree, key: Key) -> NoiseAndKey:
    # A team folds its groups' numbers into the key, so this one is far from those.
    return NoiseAndKey(noise, jax.random.fold_in(key, 2**31 - 1))


def drawn_noise(
    draw: Callable[[Key, Transition], Tree], batch: Transition, key: Key | None, noise: Tree, needs_key: bool
) -> tuple[Tree, Key | None]:
    """An update's noise, drawn from `key` unless it was given, and its networks' key if they need one."""
    if noise is None:
        if key is None:
            raise ConfigError("`update` needs a key, or `noise=` from `draw_noise`")
        noise = draw(key, batch)
    if isinstance(noise, NoiseAndKey):
        return noise.noise, noise.key
    if needs_key:
        raise ConfigError(
            "this agent has dropout, random shifts or a subset of critics, "
            "so its `noise` must come from `draw_noise`"
        )
    return noise, None


def target_noise_at(noise: Tree, bootstrap_row: Array | None) -> Tree:
    """Gives each trained row of a sequence the target noise of the row on which its n-step sum ends."""
    if bootstrap_row is None:
        return noise
    return Noise(take_rows(noise.target, bootstrap_row), noise.actor)
