"""Small operations on pytrees."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key, Tree
from fnrl.errors import ConfigError


def widen(mask: Array, like: Array) -> Array:
    """Add trailing axes to `mask` until it broadcasts against `like`."""
    return jnp.reshape(mask, jnp.shape(mask) + (1,) * (jnp.ndim(like) - jnp.ndim(mask)))


def select(mask: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(widen(mask, a), a, b), chosen, other)


def zero_where(tree: Tree, mask: Array) -> Tree:
    return select(mask, jax.tree.map(jnp.zeros_like, tree), tree)


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def take_rows(tree: Tree, row: Array | None) -> Tree:
    """From `[W, B]` leaves, `leaf[row[t, b], b]` for each entry of `row`. With no `row`, the leaves whole."""
    if row is None:
        return tree
    return jax.tree.map(lambda leaf: jnp.take_along_axis(jnp.asarray(leaf), widen(row, leaf), 0), tree)


def same_structure(first: Tree, second: Tree) -> bool:
    return bool(jax.tree.structure(first) == jax.tree.structure(second))  # type: ignore[operator]


def all_finite(tree: Tree) -> Array:
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in floats]))


def byte_size(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def named_leaves(tree: Tree) -> dict[str, Any]:
    """Leaves by dotted path, such as `actor.hidden_0.kernel`. Stored files use these names."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def by_names(template: Tree, arrays: Mapping[str, Array]) -> Tree:
    """The inverse of `named_leaves`. Only the structure of `template` matters."""
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in named_leaves(template)])


def from_named_leaves(template: Tree, arrays: Mapping[str, Any], source: str) -> Tree:
    """Fill `template` from `arrays`, naming the first array that is missing or has another shape."""
    leaves = []
    for name, wanted in named_leaves(template).items():
        if name not in arrays:
            raise ConfigError(f"{source} has no array `{name}`")
        if arrays[name].shape != wanted.shape:
            raise ConfigError(f"`{name}` has shape {arrays[name].shape} in {source}, not {wanted.shape}")
        leaves.append(arrays[name].astype(wanted.dtype))
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def one_at_a_time(initializer: Callable[..., Tree]) -> Callable[..., Tree]:
    """The same function, of which `vmap` makes a loop.

    Orthogonal weights come from a QR factorisation. On a CPU, a batch of those waits for XLA's threads from
    inside one of them, so as many such batches as there are cores block each other for ever.
    """

    def looped(key: Key, *others: Tree) -> Tree:
        generator = jax.random.key_impl(key)

        # As plain numbers, since `jax.debug_key_reuse` takes the keys of a nested loop for reused ones.
        def from_numbers(data: Array, *others: Tree) -> Tree:
            return initializer(jax.random.wrap_key_data(data, impl=generator), *others)

        return jax.custom_batching.sequential_vmap(from_numbers)(jax.random.key_data(key), *others)

    return looped
