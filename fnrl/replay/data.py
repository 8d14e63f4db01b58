"""A fixed dataset beside replay. It fills a share of each batch, as in RLPD (Ball et al., 2023), or all."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key
from fnrl.replay.off_policy import Replay, ReplayState
from fnrl.replay.store import Sample


@dataclass(frozen=True, eq=False)
class Data:
    """`state` is in NumPy. A driver puts one copy on each device, and hands that to all the runs there."""

    store: Replay
    state: ReplayState
    checksum: str
    rows_per_batch: int  # once the env is stepped

    @property
    def fills_batches(self) -> bool:
        return self.rows_per_batch == self.store.batch_size

    def sample_alone(self, state: ReplayState, key: Key) -> Sample:
        return self.store.sample(state, key)

    def mix_into(self, own: Sample, state: ReplayState, key: Key) -> Sample:
        """The run's `own` rows, and then the data's. Those are drawn uniformly, and weigh 1."""
        if not self.rows_per_batch:
            return own
        store = replace(self.store, batch_size=self.rows_per_batch)
        both = [own.rows, store.sample(state, jax.random.fold_in(key, 2)).rows]
        if any(rows.valid is not None for rows in both):
            both = [rows._replace(valid=_valid(rows.valid, rows.reward)) for rows in both]
        batch_axis = own.rows.reward.ndim - 1
        rows = jax.tree.map(lambda *parts: jnp.concatenate(parts, batch_axis), *both)
        weight = (
            None if own.weight is None else jnp.pad(own.weight, (0, self.rows_per_batch), constant_values=1)
        )
        return Sample(rows, weight, own.index)


def _valid(valid: Array | None, reward: Array) -> Array:
    return jnp.ones(reward.shape, bool) if valid is None else valid
