"""Prioritised replay: PER (Schaul et al., 2016) and LAP (Fujimoto et al., 2020).

    PER: p = (|TD error| + epsilon)^exponent, and a row's loss is weighted by p^-beta over the batch's largest
    LAP: p = max(|TD error|, 1)^exponent, with no weights

A row is drawn with probability `p / sum p`. A new row gets the largest priority so far. Where samples are
windows, the priority belongs to the window's first row, and is 0 for a row from which none can start.
"""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key, float_dtype

# Each level is `[nodes, _CHILDREN]`: the priorities first, then their sums, up to a level of one node.
SumTree = tuple[Array, ...]
_CHILDREN = 16  # a node's children fill one cache line, and a million rows need only five levels
_LEVELS_PER_DRAW = 3
_EPSILON = 1e-6


def _sum_children(children: Array) -> Array:
    """In a fixed order, so that a tree that was rebuilt from its leaves has the same bits."""
    while children.shape[-1] > 1:
        left, right = jnp.split(children, 2, -1)
        children = left + right
    return children[..., 0]


def build_tree(leaves: Array) -> SumTree:
    level = jnp.pad(leaves, (0, -len(leaves) % _CHILDREN)).reshape(-1, _CHILDREN)
    return (level,) if len(level) == 1 else (level, *build_tree(_sum_children(level)))


def leaves_of(tree: SumTree) -> Array:
    return tree[0].ravel()


def set_leaves(tree: SumTree, leaf: Array, priority: Array) -> SumTree:
    """A leaf that is named twice gets the larger of its priorities, on any device.

    Each sum is taken anew from its children. Adding differences would drift, until empty rows were drawn.
    """
    node, child = jnp.divmod(leaf, _CHILDREN)
    levels = [tree[0].at[node, child].set(0).at[node, child].max(priority)]
    for level in tree[1:]:
        total = _sum_children(levels[-1][node])
        node, child = jnp.divmod(node, _CHILDREN)
        levels.append(level.at[node, child].set(total))
    return tuple(levels)


def find_leaves(tree: SumTree, share: Array, fresh: Array) -> tuple[Array, Array]:
    """The leaves at which the running sum passes each `share` of the total, and their priorities, never 0.

    A float32 tells only 2^24 places apart. So below the upper levels, the search goes on with the `fresh`
    uniform numbers, one row for each `_LEVELS_PER_DRAW` further levels.
    """
    left = share * _sum_children(tree[-1][0])
    node = jnp.zeros(share.shape, jnp.int32)
    for depth, level in enumerate(reversed(tree)):
        children = level[node]
        if depth and depth % _LEVELS_PER_DRAW == 0:
            left = fresh[depth // _LEVELS_PER_DRAW - 1] * _sum_children(children)
        starts = jnp.cumsum(children, -1) - children
        # The last child that starts early enough, so that rounding cannot step past the filled ones.
        passed = (children > 0) & (starts <= left[:, None])
        child = jnp.where(passed, jnp.arange(_CHILDREN, dtype=jnp.int32), 0).max(-1)
        left = left - jnp.take_along_axis(starts, child[:, None], -1)[:, 0]
        node = node * _CHILDREN + child
    # From the rows already read: XLA would copy the whole tree to allow a later read beside a write.
    return node, jnp.take_along_axis(children, child[:, None], -1)[:, 0]


@dataclass(frozen=True)
class Priorities:
    kind: Literal["lap", "per"]
    exponent: float
    first_beta: float
    beta_updates: int

    def of_error(self, td_error: Array) -> Array:
        size = jnp.maximum(td_error, 1) if self.kind == "lap" else td_error + _EPSILON
        return size**self.exponent

    def draw(self, tree: SumTree, key: Key, count: int, updates: Array) -> tuple[Array, Array]:
        """One leaf from each of `count` equal slices of the total, and the weight of each."""
        uniform = jax.random.uniform(key, (-(-len(tree) // _LEVELS_PER_DRAW), count), float_dtype())
        share = (jnp.arange(count) + uniform[0]) / count
        leaf, priority = find_leaves(tree, share, uniform[1:])
        if self.kind == "lap":
            return leaf, jnp.ones_like(share)
        progress = jnp.minimum(updates.astype(share.dtype) / float(self.beta_updates), 1)
        beta = self.first_beta + (1 - self.first_beta) * progress
        return leaf, (priority.min() / priority) ** beta
