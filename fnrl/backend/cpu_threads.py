"""How XLA uses a CPU's cores. Only the command line sets this, for its own process, before JAX starts."""

import contextlib
import os
from importlib.util import find_spec

import jax

SMALL_UPDATE = 2**21  # multiplications in one network's pass. One thread and two break even at twice this


def use_every_core(parts: int) -> None:
    """One CPU device for each core, when there are several runs, or shards of one, to share out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if parts > 1 and cores > 1 and not chosen:
        # A few more devices than cores beats filling the last device with spare runs.
        with contextlib.suppress(RuntimeError):  # a backend has already started
            jax.config.update("jax_num_cpu_devices", parts if parts < 2 * cores else cores)


def may_choose_threads() -> bool:
    """Not if the user has, and not beside an accelerator, whose pool of threads would shrink too."""
    has_plugins = any(map(find_spec, ("jax_plugins", "libtpu")))
    only_cpu = jax.config.values["jax_platforms"] == "cpu" or not has_plugins
    return only_cpu and "PJRT_NPROC" not in os.environ


def use_one_thread() -> None:
    os.environ["PJRT_NPROC"] = "1"
