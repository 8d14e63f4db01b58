"""The sums from which a logged row is made."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.core.shards import per_shard, shard_axes
from fnrl.core.sums import Sum
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, float_dtype
from fnrl.envs.base import Outcome
from fnrl.envs.info import to_sum


class MetricSums(NamedTuple):
    """Sums since the last logged row. Each shard keeps its own `OF_ENVS`, which a report adds up."""

    episodes: Sum  # their count, their length, and each agent's return
    metrics: Sum
    updates: Array
    info: Sum  # [entries, 2]: for success and each key of `log.info`, its sum and how many episodes gave it
    diverged: Array  # episodes that ended because their simulation met NaN
    info_sums: dict[str, Sum]  # for each key of `log.info_sums`: the episodes' total, and their count


OF_ENVS = ("episodes", "info", "diverged", "info_sums")


def no_sums(
    shards: int, columns: int, metrics: int, info_keys: int, summed_keys: Sequence[str]
) -> MetricSums:
    lead = shard_axes(shards)
    return MetricSums(
        episodes=Sum.zeros(*lead, columns),
        metrics=Sum.zeros(metrics),
        updates=jnp.zeros((), jnp.int32),
        info=Sum.zeros(*lead, 1 + info_keys, 2),
        diverged=jnp.zeros(lead, jnp.int32),
        info_sums={key: Sum.zeros(*lead, 2) for key in summed_keys},
    )


def over_shards(tally: MetricSums) -> MetricSums:
    """On the host, where each array has a leading axis of runs."""
    if tally.diverged.ndim == 1:
        return tally
    of_envs = {name: getattr(tally, name) for name in OF_ENVS}
    return tally._replace(**jax.tree.map(lambda leaf: leaf.sum(1, dtype=float), of_envs))


def _summed(values: Array, tally: MetricSums) -> Array:
    """Over each shard's parallel envs."""
    return per_shard(lambda own: own.sum(0, dtype=own.dtype), values, tally.diverged.size)


class InfoSum(NamedTuple):
    """Of each parallel env's episode so far. A key added in mid-episode `is_whole` from the next on."""

    so_far: Sum
    is_whole: Array


def add_info(
    episodes: dict[str, InfoSum], tally: MetricSums, outcome: Outcome
) -> tuple[dict[str, InfoSum], MetricSums]:
    ends = outcome.ends_score
    going_on, totals = {}, {}
    for key, (so_far, is_whole) in episodes.items():
        so_far = so_far.add(
            jnp.where(True if outcome.valid is None else outcome.valid, to_sum(outcome.kept_info, key), 0)
        )
        counts = outcome.gives_score & is_whole
        terms = jnp.stack([jnp.where(counts, so_far.total, 0), counts], -1)
        totals[key] = tally.info_sums[key].add(_summed(terms, tally))
        going_on[key] = InfoSum(zero_where(so_far, ends), is_whole | ends)
    return going_on, tally._replace(info_sums=totals)


def add_step(episode: Sum, tally: MetricSums, outcome: Outcome) -> tuple[Sum, MetricSums]:
    """Adds a step to each env's game, and the games that it ends to the tally."""
    ends = outcome.gives_score[:, None]
    steps = (jnp.ones_like(ends) if outcome.valid is None else outcome.valid[:, None]).astype(float_dtype())
    episode = episode.add(
        jnp.concatenate([0 * steps, steps, outcome.scored_reward.reshape(len(ends), -1)], 1)
    )
    counted_once = jnp.concatenate([jnp.ones_like(steps), episode.total[:, 1:]], 1)
    reported = ends & jnp.isfinite(outcome.info)
    tally = tally._replace(
        episodes=tally.episodes.add(_summed(jnp.where(ends, counted_once, 0), tally)),
        info=tally.info.add(_summed(jnp.stack([jnp.where(reported, outcome.info, 0), reported], -1), tally)),
        diverged=tally.diverged + _summed(outcome.diverged.astype(jnp.int32), tally),
    )
    return zero_where(episode, outcome.ends_score), tally
