"""How XLA uses a CPU's cores."""

import contextlib
import functools
import os

import jax
from jaxlib.xla_client import make_cpu_client

from fnrl.core.types import Tree

SMALL_UPDATE = 2**21  # multiplications in one network's pass. One thread and two break even at twice this
_THREADS = "PJRT_NPROC"  # XLA reads it whenever it makes a client


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_every_core(parts: int) -> None:
    """One CPU device for each core, when there are several runs, or shards of one, to share out.

    Only the command line calls it, for its own process, before JAX starts.
    """
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if parts > 1 and cores() > 1 and not chosen:
        # A few more devices than cores beats filling the last device with spare runs.
        with contextlib.suppress(RuntimeError):  # a backend has already started
            jax.config.update("jax_num_cpu_devices", parts if parts < 2 * cores() else cores())


def may_choose_threads() -> bool:
    """Not if the user has. Without `jit`, the arrays of two clients would meet in one operation."""
    is_one_cpu = jax.default_backend() == "cpu" and jax.process_count() == 1
    return is_one_cpu and _THREADS not in os.environ and not jax.config.values["jax_disable_jit"]


@functools.cache
def devices_with_one_thread() -> list[Tree]:
    """As many as JAX's own, of a second client. A small update is slower when it is handed between threads.

    No option of a program does this, and the caller's own client stays as it is.
    """
    count = jax.device_count()
    os.environ[_THREADS] = "1"
    try:
        client: Tree = make_cpu_client(num_devices=count)
        return client.devices()
    finally:
        del os.environ[_THREADS]
