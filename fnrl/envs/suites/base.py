"""What the adapters have in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from jax.typing import ArrayLike

from fnrl.core.types import Key, Tree


class Step(NamedTuple):
    """What a JAX env's `step` returns, and what only an adapter can add."""

    state: Tree
    observation: Tree
    reward: Tree
    terminated: Tree
    truncated: Tree
    info: object = None
    diverged: ArrayLike = False


class Adapter(ABC):
    @abstractmethod
    def full_step(self, key: Key, state: Tree, action: Tree) -> Step: ...

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, ...]:
        """Five values, which is what a user's wrapper around an adapter unpacks."""
        return self.full_step(key, state, action)[:5]
