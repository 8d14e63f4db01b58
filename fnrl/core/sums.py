"""Long sums of floats. A plain float32 sum is off by a hundredth after a million equal terms."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from fnrl.core.types import Array, Tree, float_dtype


class Sum(NamedTuple):
    """Kahan's sum: the total so far, and what rounding has left out of it."""

    total: Tree
    lost: Tree

    @classmethod
    def zeros(cls, *shape: int) -> "Sum":
        return cls(jnp.zeros(shape, float_dtype()), jnp.zeros(shape, float_dtype()))

    def add(self, term: Array) -> "Sum":
        term = term + self.lost
        total = self.total + term
        return Sum(total, term - (total - self.total))

    def on_host(self) -> np.ndarray:
        return np.asarray(self.total, float) + np.asarray(self.lost, float)
