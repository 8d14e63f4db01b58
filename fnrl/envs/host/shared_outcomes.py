"""One batch of outcomes in memory that the trainer and its workers share."""

import math
import mmap
import os
import tempfile
from typing import IO

import jax
import numpy as np

from fnrl.envs.base import Outcome

_ALIGNMENT = 64  # bytes


def nameless_file() -> IO[bytes]:
    """No kill can leave it behind. On Linux it takes no room on a disk, nor in a container's `/dev/shm`."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("fnrl-outcomes"), "r+b")
    return tempfile.TemporaryFile()


def map_outcomes(descriptor: int, example: Outcome, copies: int) -> Outcome:
    """Arrays of `[copies, ...]` in that file. Processes with the same `example` see the same ones."""
    leaves, structure = jax.tree.flatten(example)
    sizes = [math.ceil(copies * leaf.nbytes / _ALIGNMENT) * _ALIGNMENT for leaf in leaves]
    *offsets, size = np.cumsum([0, *sizes]).tolist()
    if os.fstat(descriptor).st_size < size:
        os.ftruncate(descriptor, size)
    memory = mmap.mmap(descriptor, size)
    arrays = [
        np.ndarray((copies, *leaf.shape), leaf.dtype, memory, offset)
        for leaf, offset in zip(leaves, offsets, strict=True)
    ]
    return jax.tree.unflatten(structure, arrays)
