"""What the adapters have in common."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from jax.typing import ArrayLike

from fnrl.core.types import Key, Tree
from fnrl.errors import ConfigError


class Step(NamedTuple):
    """What a JAX env's `step` returns, and what only an adapter can add."""

    state: Tree
    observation: Tree
    reward: Tree
    terminated: Tree
    truncated: Tree
    info: object = None
    diverged: ArrayLike = False
    own_reward: Tree = None  # from beneath a user's wrappers
    unfit: Tree = None


class Adapter(ABC):
    @abstractmethod
    def full_step(self, key: Key, state: Tree, action: Tree) -> Step: ...

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, ...]:
        """Five values, which is what a user's wrapper around an adapter unpacks."""
        return self.full_step(key, state, action)[:5]


def step_of(env: Any, key: Key, state: Tree, action: Tree) -> Step:
    """One step of an adapter, or of a user's JAX env."""
    if isinstance(env, Adapter) and getattr(env.step, "__func__", None) is Adapter.step:
        return env.full_step(key, state, action)
    values = env.step(key, state, action)
    if len(values) not in (5, 6):
        raise ConfigError(
            "a JAX env's `step` should return (state, observation, reward, terminated, truncated), "
            f"and may add info, but it returned {len(values)} values"
        )
    return Step(*values)
