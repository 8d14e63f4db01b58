"""What the processes of one job say to each other. In a single process, none of it does anything."""

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_multiprocess() -> bool:
    return jax.process_count() > 1


def is_leader() -> bool:
    """The leader writes the run folder, shows progress and calls the callbacks."""
    return jax.process_index() == 0


def all_max(*values: int) -> list[int]:
    """Of each value, over all processes. Every process must call it, so it also waits for them."""
    if not is_multiprocess():
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()


def barrier() -> None:
    all_max(0)
