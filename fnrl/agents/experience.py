"""From stored windows to what the losses read: n-step returns, masks, and each network's view."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.config import OffPolicyConfig
from fnrl.core.returns import n_step_returns
from fnrl.core.trees import take, widen, zero_where
from fnrl.core.types import Array, Features, Hyper, Transition, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.network import Inputs, View


class Noise(NamedTuple):
    """Standard normal draws, or Gumbel ones for discrete actions: for the target, and the actor's loss."""

    target: Any
    actor: Any


class Returns(NamedTuple):
    """For each trained row, the target is `reward + discount * next_value[bootstrap_row]`."""

    reward: Array
    discount: Array
    weight: Array | None
    bootstrap_row: Array | None


class Seat(NamedTuple):
    """An agent's place in the joint action (`own`), and the joint actions that surround it."""

    own: Array
    now: Array
    next: Array


class Experience(NamedTuple):
    """One learner's batch. `action` is its own stored action, in normalised units."""

    actor: View
    critic: View
    action: Array
    returns: Returns
    seat: Seat | None = None


class Windows(NamedTuple):
    """How a stored window divides: burn-in rows, trained rows, then `n_step - 1` rows of look-ahead."""

    n_step: int
    burn_in: int
    length: int | None  # of the trained part; None without memory

    @classmethod
    def of(cls, config: OffPolicyConfig, network: NetworkConfig) -> "Windows":
        if network.recurrent:
            return cls(config.n_step, config.burn_in, config.sequence_length)
        return cls(config.n_step, 0, None)

    @property
    def size(self) -> int | None:
        if self.length is None and self.n_step == 1:
            return None
        return self.burn_in + (self.length or 1) + self.n_step - 1

    def trained(self, rows: Any) -> Any:
        """The trained rows of arrays that start after the burn-in."""
        return rows if self.length is None else take(rows, slice(self.length))

    def stored(self, rows: Any) -> Any:
        """The trained rows of arrays that span the whole window."""
        return rows if self.length is None else take(rows, slice(self.burn_in, self.burn_in + self.length))

    def noise_shapes(self, batch_size: int) -> Noise:
        if self.length is None:
            return Noise((batch_size,), (batch_size,))
        return Noise((self.length + self.n_step - 1, batch_size), (self.length, batch_size))

    def check(self, batch: Transition, reward_shape: tuple[int, ...]) -> int:
        """The batch size, once the leading axes are known to be right."""
        shape = jnp.shape(batch.reward)
        leading = shape[: len(shape) - len(reward_shape)]
        if not leading or leading[:-1] != (() if self.size is None else (self.size,)):
            wanted = "[B]" if self.size is None else f"[{self.size}, B]: sample with `agent.window`"
            raise ConfigError(f"rewards have leading axes {list(leading)}, but this agent needs {wanted}")
        for name in ("terminated", "truncated"):
            if jnp.shape(getattr(batch, name)) != shape:
                raise ConfigError(
                    f"`{name}` has shape {jnp.shape(getattr(batch, name))}, but rewards {shape}"
                )
        return leading[-1]

    def prepare(self, batch: Transition, hyper: Hyper, present: Any = None) -> tuple[Transition, Returns]:
        """Returns, and the batch with scaled rewards. Without memory, the batch comes back flat."""
        terminated, truncated = jnp.asarray(batch.terminated, bool), jnp.asarray(batch.truncated, bool)
        reward = jnp.asarray(batch.reward, float_dtype()) * hyper["reward_scale"]
        batch = batch._replace(reward=reward, terminated=terminated, truncated=truncated)
        weight = present
        if batch.valid is not None:
            valid = widen(jnp.asarray(batch.valid, bool), reward)
            weight = valid if present is None else present & valid
        weight = None if weight is None else weight.astype(reward.dtype)
        if self.size is None:
            return batch, Returns(reward, jnp.where(terminated, 0, hyper["gamma"]), weight, None)

        # A team's sums all stop where any agent ends, so that they share one bootstrap row.
        cut = terminated | truncated if present is None else ((terminated | truncated) & present).any(-1)
        if batch.valid is not None:
            cut |= ~jnp.roll(jnp.asarray(batch.valid, bool), -1, 0)
        reward, terminated, cut = take((reward, terminated, cut), slice(self.burn_in, None))
        total, discount, row = n_step_returns(reward, terminated, cut, hyper["gamma"], self.n_step)
        if self.length is not None:
            return batch, Returns(total, discount, self.stored(weight), row)
        following = jax.tree.map(jnp.asarray, batch.next_observation)
        last = jax.tree.map(lambda rows: jnp.take_along_axis(rows, widen(row, rows), 0)[0], following)
        return take(batch, 0)._replace(next_observation=last), take(Returns(total, discount, weight, None), 0)


def episode_starts(ended: Array) -> Array:
    """Memory starts from zero on a window's first row, and on each row that follows an end."""
    return jnp.concatenate([jnp.ones_like(ended[:1]), ended[:-1]])


def remembered(network: NetworkConfig, action: Any, reward: Any) -> Array | None:
    """What the memory reads of a step, once that step is the previous one."""
    parts = [action] if network.previous_action else []
    parts += [reward[..., None]] if network.previous_reward else []
    return jnp.concatenate(parts, -1) if network.recurrent and parts else None


def make_view(
    network: NetworkConfig,
    features: Features,
    next_features: Features,
    action: Array,
    reward: Array,
    first: Array | None,
) -> View:
    """`first` is `None` without memory."""
    step = remembered(network, action, reward)
    previous = None if step is None or first is None else zero_where(jnp.roll(step, 1, 0), first)
    return View(Inputs(features, previous), Inputs(next_features, step), None, first)


def row_inputs(network: NetworkConfig, features: Features, action_size: int) -> Inputs:
    """The shapes of one row of a network's inputs."""
    action, reward = (jax.ShapeDtypeStruct(shape, float_dtype()) for shape in ((action_size,), ()))
    return Inputs(features, jax.eval_shape(lambda a, r: remembered(network, a, r), action, reward))
