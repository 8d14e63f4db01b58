"""Which stored rows an update trains on, and their discounted n-step returns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.algorithms.common.config import TDConfig
from fnrl.core.returns import n_step_returns
from fnrl.core.trees import take, take_rows, widen
from fnrl.core.types import Array, Hyper, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig


class Windows(NamedTuple):
    """How a stored window divides: burn-in rows, trained rows, then `n_step - 1` rows of look-ahead.

    A rollout has neither burn-in nor look-ahead, and all of its rows are trained on.
    """

    n_step: int = 1
    burn_in: int = 0
    sequence_length: int | None = None  # of the trained part; None if a sample is a single step
    rollout_length: int | None = None
    random_shift: int = 0  # pixels
    next_action: bool = False  # whether one more row follows, of which only the action is read

    @classmethod
    def of_replay(cls, config: TDConfig, network: NetworkConfig) -> "Windows":
        next_action = "critic_bc_weight" in config.numbers()
        windows = cls(config.n_step, random_shift=config.random_shift, next_action=next_action)
        if network.recurrent:
            return windows._replace(burn_in=config.burn_in, sequence_length=config.sequence_length)
        return windows

    @property
    def size(self) -> int | None:
        """How many consecutive rows a sample holds, or `None` if it has no time axis."""
        if self.sequence_length is None and self.n_step == 1 and not self.next_action:
            return self.rollout_length
        return self.burn_in + (self.sequence_length or 1) + self.n_step - 1 + self.next_action

    @property
    def batch_axis(self) -> int:
        """Of the trained rows: 1 if they are `[T, B]`, and 0 if they are `[B]`."""
        return 1 if self.sequence_length or self.rollout_length else 0

    def trained(self, window: Tree) -> Tree:
        """The trained rows of arrays that span the whole window."""
        if self.sequence_length is None:
            return window
        return take(window, slice(self.burn_in, self.burn_in + self.sequence_length))

    def at_bootstrap(self, window: Tree, bootstrap_row: Array | None) -> Tree:
        """For each trained row, the row of the whole window on which its n-step sum ends."""
        if self.sequence_length is None:
            return window
        return take_rows(take(window, slice(self.burn_in, None)), bootstrap_row)

    def check(self, batch: Transition, reward_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The batch's leading axes, once they are known to be right."""
        shape = jnp.shape(batch.reward)
        leading = shape[: len(shape) - len(reward_shape)]
        if self.rollout_length:
            if len(leading) != 2:
                raise ConfigError("this agent needs a whole rollout: [time, env] rows in order")
        elif not leading or leading[:-1] != (() if self.size is None else (self.size,)):
            wanted = "[B]" if self.size is None else f"[{self.size}, B]: sample with `agent.window`"
            raise ConfigError(f"rewards have leading axes {list(leading)}, but this agent needs {wanted}")
        for name, flags in (("terminated", batch.terminated), ("truncated", batch.truncated)):
            if jnp.shape(flags) != shape:
                raise ConfigError(f"`{name}` has shape {jnp.shape(flags)}, but rewards {shape}")
        return leading


class NextAction(NamedTuple):
    """The stored action that followed a row. It is not `known` after an episode's end."""

    action: Tree
    known: Array


class Returns(NamedTuple):
    """For each trained row, the target is `reward + discount * V(next observation)`."""

    reward: Array  # the discounted sum of up to n scaled rewards
    discount: Array  # gamma^n, or 0 where the episode terminated: the papers' gamma * (1 - d)
    terminated: Array  # these two are of the row on which the sum ends
    truncated: Array
    mask: Array | None  # 1 where a row counts, and 0 for padding and absent agents. None if all count
    weight: Array | None  # the mask times the replay's importance weight


class Prepared(NamedTuple):
    """`window` has scaled rewards. Without memory it is the trained row, with the n-step next observation."""

    window: Transition
    returns: Returns
    bootstrap_row: Array | None  # with memory and n > 1: where each sum ends, counted after the burn-in
    next_action: NextAction | None = None  # for each trained row, at its next observation


def prepare(
    windows: Windows, batch: Transition, hyper: Hyper, weight: ArrayLike | None, present: Array | None = None
) -> Prepared:
    """Scales and sums the rewards of stored rows. A team's rewards and `present` end in an agent axis."""
    if windows.next_action:
        return _prepare_with_next_action(windows, batch, hyper, weight)
    reward = jnp.asarray(batch.reward, float_dtype()) * hyper["reward_scale"]
    terminated = jnp.asarray(batch.terminated, bool)
    truncated = jnp.asarray(batch.truncated, bool)
    batch = batch._replace(reward=reward, terminated=terminated, truncated=truncated)
    mask = _mask(batch, present)

    if windows.n_step == 1:
        discount = jnp.where(terminated, 0, hyper["gamma"])
        returns = windows.trained(Returns(reward, discount, terminated, truncated, mask, None))
        return Prepared(batch, _weighted(returns, weight, windows), None)

    after_burn_in = slice(windows.burn_in, None)
    stops = _sum_stops(batch, present)[after_burn_in]
    reward, terminated, truncated = take((reward, terminated, truncated), after_burn_in)
    total, discount, row = n_step_returns(reward, terminated, stops, hyper["gamma"], windows.n_step)
    terminated, truncated = take_rows((terminated, truncated), row)
    returns = Returns(total, discount, terminated, truncated, windows.trained(mask), None)
    if windows.sequence_length is not None:
        return Prepared(batch, _weighted(returns, weight, windows), row)
    first_row = take(batch, 0)._replace(next_observation=take(take_rows(batch.next_observation, row), 0))
    return Prepared(first_row, _weighted(take(returns, 0), weight, windows), None)


def _prepare_with_next_action(
    windows: Windows, batch: Transition, hyper: Hyper, weight: ArrayLike | None
) -> Prepared:
    """The next action travels with the next observation, so that n-step sums pick the same row of both."""
    windows = windows._replace(next_action=False)
    rows = take(batch, slice(-1))
    known = ~jnp.logical_or(rows.terminated, rows.truncated)
    if batch.valid is not None:
        known &= jnp.asarray(batch.valid[1:], bool)
    rows = rows._replace(
        next_observation=(rows.next_observation, NextAction(take(batch.action, slice(1, None)), known))
    )
    window, returns, bootstrap_row, _ = prepare(
        windows, rows if windows.size else take(rows, 0), hyper, weight
    )
    next_observation, next_action = window.next_observation
    next_action = windows.at_bootstrap(next_action, bootstrap_row)
    return Prepared(window._replace(next_observation=next_observation), returns, bootstrap_row, next_action)


def _mask(batch: Transition, present: Array | None) -> Array | None:
    counts = present
    if batch.valid is not None:
        valid = widen(jnp.asarray(batch.valid, bool), batch.reward)
        counts = valid if present is None else present & valid
    return None if counts is None else counts.astype(batch.reward.dtype)


def _sum_stops(batch: Transition, present: Array | None) -> Array:
    """`[W, B]`: the rows past which no n-step sum runs."""
    ended = batch.terminated | batch.truncated
    if present is not None:  # a team's sums all stop where any agent ends, so they share one bootstrap row
        ended = (ended & present).any(-1)
    if batch.valid is not None:
        ended |= ~jnp.roll(jnp.asarray(batch.valid, bool), -1, 0)
    return ended


def _weighted(returns: Returns, weight: ArrayLike | None, windows: Windows) -> Returns:
    if weight is None:
        return returns._replace(weight=returns.mask)
    shape = returns.reward.shape
    batch_size = shape[windows.batch_axis]
    if windows.rollout_length:
        raise ConfigError("this agent takes no `weight`: it learns from every row of a rollout")
    if jnp.shape(weight) != (batch_size,):
        raise ConfigError(f"`weight` should have shape ({batch_size},), but has {jnp.shape(weight)}")
    agent_axes = (1,) * (len(shape) - windows.batch_axis - 1)
    each_row = jnp.broadcast_to(jnp.asarray(weight, float_dtype()).reshape(batch_size, *agent_axes), shape)
    return returns._replace(weight=each_row if returns.mask is None else each_row * returns.mask)
