"""Action spaces. Inside an agent an action is a vector in [-1, 1], or one-hot; outside it is the env's."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from fnrl.core.types import Array, float_dtype
from fnrl.errors import ConfigError

_LARGEST_INTEGER = 2**22  # float32 holds every half up to twice this


def unbounded_from(space: spaces.Box) -> float:
    """A bound this large stands for infinity: the dtype's maximum, or one whose square overflows float32."""
    if space.low.dtype.kind != "f":
        return _LARGEST_INTEGER
    return min(1e18, float(np.finfo(space.low.dtype.name).max))


class BoxActions:
    discrete = False

    def __init__(self, space: spaces.Box) -> None:
        if space.low.dtype.kind == "b" or 0 in space.shape:
            raise ConfigError(
                f"the action space {space} is not supported: use a Box of numbers, or MultiBinary"
            )
        self.space = space
        self.low, self.high = self._bounds()
        if np.abs([self.low, self.high]).max() >= unbounded_from(space):
            raise ConfigError(
                f"the action space {space} has no usable bounds. Give it finite ones in the env, "
                "or set `env.action_bounds`, such as env.action_bounds=[-1,1]."
            )
        self.size = self.low.size
        self.example = np.zeros(space.shape, float_dtype())
        self.center = (self.high + self.low) / 2
        self.radius = (self.high - self.low) / 2
        self.free = self.radius > np.finfo(np.float32).tiny

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.space.low.astype(np.float64).ravel(), self.space.high.astype(np.float64).ravel()

    def encode(self, action: Array) -> Array:
        dtype = float_dtype()
        scale = np.divide(1, self.radius, out=np.zeros(self.size), where=self.free)
        return (self._flatten(action) - self.center.astype(dtype)) * scale.astype(dtype)

    def decode(self, action: Array) -> Array:
        low, high, center, radius = (
            array.astype(action.dtype) for array in (self.low, self.high, self.center, self.radius)
        )
        scaled = jnp.clip(center + radius * action, low, high)
        scaled = jnp.where(action >= 1, high, jnp.where(action <= -1, low, scaled))
        return scaled.reshape(action.shape[:-1] + self.space.shape)

    def at_bounds(self, action: Array) -> tuple[Array, Array]:
        flat = self._flatten(action)
        return flat <= self.low.astype(flat.dtype), flat >= self.high.astype(flat.dtype)

    def mask_fixed(self, values: Array) -> Array:
        """Zero the dimensions where `low == high`, as `encode` does."""
        return values if self.free.all() else values * self.free

    def clip(self, action: ArrayLike) -> Array:
        """Into the bounds, in the env's units. An action within them keeps every bit, and NaN stays NaN."""
        action = jnp.asarray(action)
        if not jnp.issubdtype(action.dtype, jnp.floating):
            action = action.astype(float_dtype())
        low, high = (bound.reshape(self.space.shape).astype(action.dtype) for bound in (self.low, self.high))
        return jnp.where(action < low, low, jnp.where(action > high, high, action))

    def to_env(self, action: ArrayLike) -> np.ndarray:
        cast = np.array(action, self.space.dtype)  # the cast may round past a bound
        return np.minimum(np.maximum(cast, self.space.low, out=cast), self.space.high, out=cast)

    def to_jax_env(self, action: Array) -> Array:
        """What a JAX env or an export's caller receives."""
        return action

    def _flatten(self, action: Array) -> Array:
        action = jnp.asarray(action, float_dtype())
        batch = action.shape[: max(action.ndim - len(self.space.shape), 0)]
        if action.shape != batch + self.space.shape:
            raise ConfigError(f"an action of shape {action.shape} does not fit the space {self.space}")
        return action.reshape(*batch, self.size)


class IntegerBoxActions(BoxActions):
    """To an agent these are real numbers, which are rounded on their way to the env.

    The range reaches half a unit past each bound, so that the outermost integers are as likely as the rest.
    The trainer's replay buffer keeps the unrounded action, so that critics learn between the integers too.
    """

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = super()._bounds()
        margin = np.where(low < high, 0.5, 0)
        return low - margin, high + margin

    def rounded_from(self, action: Array) -> tuple[Array, Array]:
        """The lowest and the highest number that round to the same integer as `action`."""
        whole = self.to_jax_env(action).astype(float_dtype())
        return whole - 0.5, whole + 0.5

    def to_env(self, action: ArrayLike) -> np.ndarray:
        low, high = (bound.astype(float_dtype()) for bound in (self.space.low, self.space.high))
        within = np.clip(np.asarray(action, float_dtype()), low, high)
        return np.array(np.floor(within - low + 0.5) + low, self.space.dtype)

    def to_jax_env(self, action: Array) -> Array:
        low, high = (bound.astype(float_dtype()) for bound in (self.space.low, self.space.high))
        # The cast rounds a positive number down, and every export format has it.
        steps = (jnp.clip(action, low, high) - low + 0.5).astype(jnp.int32)
        return steps + self.space.low.astype(np.int32)


class DiscreteActions:
    discrete = True

    def __init__(self, space: spaces.Discrete) -> None:
        self.space = space
        self.size = int(space.n)
        self.start = int(space.start)
        if abs(self.start) + self.size >= 2**31:
            raise ConfigError(f"the action space {space} does not fit 32-bit integers")
        self.example = np.array(self.start, np.int32)

    def encode(self, action: Array) -> Array:
        return jax.nn.one_hot(jnp.asarray(action) - self.start, self.size, dtype=float_dtype())

    def decode(self, scores: Array) -> Array:
        return jnp.argmax(scores, -1).astype(jnp.int32) + self.start

    def mask_fixed(self, values: Array) -> Array:
        return values

    def clip(self, action: ArrayLike) -> Array:
        """The nearest action of the space."""
        return jnp.clip(action, self.start, self.start + self.size - 1)

    def to_env(self, action: ArrayLike) -> np.ndarray:
        """A NumPy integer, or an array for a batch."""
        return np.array(action, self.space.dtype)[()]

    def to_jax_env(self, action: Array) -> Array:
        return action
