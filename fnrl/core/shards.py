"""With `train.data_parallel`, parallel envs come in equal shards, each of which lies on one device."""

from collections.abc import Callable

import jax

from fnrl.core.types import Tree


def shard_axes(shards: int) -> tuple[int, ...]:
    """The leading shape of what each shard keeps for itself. A run that is not split has no such axis."""
    return (shards,) if shards > 1 else ()


def per_shard(function: Callable[[Tree], Tree], envs: Tree, shards: int) -> Tree:
    """`function` of each shard of `envs`, whose leading axis is the env. Nothing passes between devices."""
    if shards == 1:
        return function(envs)
    return jax.vmap(function)(
        jax.tree.map(lambda leaf: leaf.reshape(shards, len(leaf) // shards, *leaf.shape[1:]), envs)
    )
