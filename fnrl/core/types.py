"""The data that passes between envs, replay and agents."""

from typing import Any, NamedTuple

import jax
import numpy as np

Array = jax.Array
Key = jax.Array
Tree = Any
Metrics = dict[str, jax.Array]
Hyper = dict[str, jax.Array]


class Transition(NamedTuple):
    """One env step, in the env's own units. Leading axes are `[B]`, or `[T, B]` for windows.

    `next_observation` is what the step returned, never the first observation of the next episode.
    `terminated` stops the bootstrap. `truncated` only ends the episode. Rows where `valid` is
    false weigh nothing; `None` means that every row counts. `info` holds the entries of the step's
    `info` that were kept, by their keys, or is `None`.
    """

    observation: Tree
    action: Tree
    reward: Tree
    next_observation: Tree
    terminated: Tree
    truncated: Tree
    valid: Tree = None
    info: Tree = None


class Features(NamedTuple):
    """An observation as networks read it: `vector` is `[..., D]`, each image `[..., H, W, C]`.

    An image of bytes stays uint8, at a quarter of the size, until an encoder reads it.
    """

    vector: Array
    images: tuple[Array, ...] = ()
    action_mask: Array | None = None  # `[..., choices]`: 1 for each that is allowed, and else 0


def float_dtype() -> np.dtype:
    """float32, or float64 when JAX's 64-bit mode is on."""
    return jax.dtypes.canonicalize_dtype(np.float64)
