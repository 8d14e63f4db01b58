"""How an agent that is training strays from its deterministic action."""

from collections.abc import Callable
from typing import NamedTuple

from fnrl.agents.parts.distributions import Distribution
from fnrl.core.types import Array, Hyper


class Exploration(NamedTuple):
    """`explore(output, noise, previous, hyper)` gives an action and the `previous` of the next step.

    Only noise that is `correlated` in time has a `previous`. It starts each episode at zero.
    """

    explore: Callable[[Array, Array, Array | None, Hyper], tuple[Array, Array | None]]
    correlated: bool = False


def sampling(policy: Distribution) -> Exploration:
    """A stochastic policy explores by itself."""

    def explore(output: Array, noise: Array, previous: Array | None, hyper: Hyper) -> tuple[Array, None]:
        action, _ = policy.sample(output, noise, hyper)
        return action, None

    return Exploration(explore)


def gaussian_noise(policy: Distribution) -> Exploration:
    def explore(output: Array, noise: Array, previous: Array | None, hyper: Hyper) -> tuple[Array, None]:
        return policy.mode(output) + hyper["noise_scale"] * noise, None

    return Exploration(explore)


def ornstein_uhlenbeck_noise(policy: Distribution) -> Exploration:
    """A zero-mean process with a unit time step: `x' = (1 - theta) x + sigma * noise`."""

    def explore(
        output: Array, noise: Array, previous: Array | None, hyper: Hyper
    ) -> tuple[Array, Array | None]:
        fresh = hyper["noise_scale"] * noise
        if previous is None:  # a loaded policy's carry holds no noise
            return policy.mode(output) + fresh, None
        offset = (1 - hyper["ou_theta"]) * previous + fresh
        return policy.mode(output) + offset, offset

    return Exploration(explore, correlated=True)
