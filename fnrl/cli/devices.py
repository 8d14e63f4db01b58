"""JAX settings that the command line makes for its own process. The library never does."""

import contextlib
import os

import jax


def use_every_core(runs: int) -> None:
    """One CPU device for each core, when there are several runs to share out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if runs > 1 and cores > 1 and not chosen:
        # A few more devices than cores beats filling the last device with spare runs.
        with contextlib.suppress(RuntimeError):  # a backend has already started
            jax.config.update("jax_num_cpu_devices", runs if runs < 2 * cores else cores)
