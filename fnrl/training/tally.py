"""The sums from which a logged row is made."""

from typing import NamedTuple

import jax.numpy as jnp

from fnrl.core.sums import Sum
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, float_dtype
from fnrl.envs.base import Outcome
from fnrl.envs.info import to_sum


class MetricSums(NamedTuple):
    """Sums since the last logged row."""

    episodes: Sum  # their count, their length, and each agent's return
    metrics: Sum
    updates: Array
    info: Sum  # [entries, 2]: for success and each key of `log.info`, its sum and how many episodes gave it
    diverged: Array  # episodes that ended because their simulation met NaN
    info_sums: dict[str, Sum]  # for each key of `log.info_sums`: the episodes' total, and their count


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
        counts = ends & is_whole
        totals[key] = tally.info_sums[key].add(
            jnp.stack([jnp.where(counts, so_far.total, 0), counts], -1).sum(0)
        )
        going_on[key] = InfoSum(zero_where(so_far, ends), is_whole | ends)
    return going_on, tally._replace(info_sums=totals)


def add_step(episode: Sum, tally: MetricSums, outcome: Outcome) -> tuple[Sum, MetricSums]:
    """Adds a step to each env's game, and the games that it ends to the tally."""
    ends = outcome.ends_score[:, None]
    steps = (jnp.ones_like(ends) if outcome.valid is None else outcome.valid[:, None]).astype(float_dtype())
    episode = episode.add(
        jnp.concatenate([0 * steps, steps, outcome.scored_reward.reshape(len(ends), -1)], 1)
    )
    counted_once = jnp.concatenate([jnp.ones_like(steps), episode.total[:, 1:]], 1)
    reported = ends & jnp.isfinite(outcome.info)
    tally = tally._replace(
        episodes=tally.episodes.add(jnp.where(ends, counted_once, 0).sum(0)),
        info=tally.info.add(jnp.stack([jnp.where(reported, outcome.info, 0), reported], -1).sum(0)),
        diverged=tally.diverged + outcome.diverged.sum(dtype=jnp.int32),
    )
    return zero_where(episode, outcome.ends_score), tally
