"""Action spaces. Inside an agent an action is a vector in [-1, 1], or one-hot; outside it is the env's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, float_dtype
from fnrl.errors import ConfigError


def unbounded_from(space: Any) -> float:
    """A bound this large stands for infinity: the dtype's maximum, or one whose square overflows float32."""
    return min(1e18, float(np.finfo(space.dtype).max))


class BoxActions:
    discrete = False

    def __init__(self, space: spaces.Box) -> None:
        if not np.issubdtype(space.dtype, np.floating) or 0 in space.shape:
            raise ConfigError(f"the action space {space} is not supported: use a Box of floats, or Discrete")
        self.space = space
        self.low, self.high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        if np.abs([self.low, self.high]).max() >= unbounded_from(space):
            raise ConfigError(
                f"the action space {space} has no usable bounds. Give it finite ones in the env, "
                "or set `env.action_bounds`, such as env.action_bounds=[-1,1]."
            )
        self.size = self.low.size
        self.example = np.zeros(space.shape, float_dtype())
        self.center, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        self.free = self.radius > np.finfo(np.float32).tiny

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

    def to_env(self, action: Any) -> np.ndarray:
        action = np.array(action, self.space.dtype)  # the cast may round past a bound
        return np.minimum(np.maximum(action, self.space.low, out=action), self.space.high, out=action)

    def _flatten(self, action: Array) -> Array:
        action = jnp.asarray(action, float_dtype())
        batch = action.shape[: max(action.ndim - len(self.space.shape), 0)]
        if action.shape != batch + self.space.shape:
            raise ConfigError(f"an action of shape {action.shape} does not fit the space {self.space}")
        return action.reshape(*batch, self.size)


class DiscreteActions:
    discrete = True

    def __init__(self, space: spaces.Discrete) -> None:
        self.space = space
        self.size, self.start = int(space.n), int(space.start)
        if abs(self.start) + self.size >= 2**31:
            raise ConfigError(f"the action space {space} does not fit 32-bit integers")
        self.example = np.array(self.start, np.int32)

    def encode(self, action: Array) -> Array:
        return jax.nn.one_hot(jnp.asarray(action) - self.start, self.size, dtype=float_dtype())

    def decode(self, scores: Array) -> Array:
        return jnp.argmax(scores, -1).astype(jnp.int32) + self.start

    def to_env(self, action: Any) -> Any:
        return np.array(action, self.space.dtype)[()]


Actions = BoxActions | DiscreteActions


def actions_of(space: spaces.Space) -> Actions:
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    raise ConfigError(f"{type(space).__name__} actions are not supported. Use a Box of floats, or Discrete.")
