"""JAX settings that the command line makes for its own process. The library never does."""

import contextlib
import os
from argparse import Namespace
from pathlib import Path

import jax

from fnrl.errors import ConfigError


def use_every_core(parts: int) -> None:
    """One CPU device for each core, when there are several runs, or shards of one, to share out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if parts > 1 and cores > 1 and not chosen:
        # A few more devices than cores beats filling the last device with spare runs.
        with contextlib.suppress(RuntimeError):  # a backend has already started
            jax.config.update("jax_num_cpu_devices", parts if parts < 2 * cores else cores)


def keep_compilations(folder: str | None) -> None:
    if folder is not None:
        jax.config.update("jax_compilation_cache_dir", str(Path(folder).expanduser().resolve()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def join_job(arguments: Namespace) -> bool:
    """Starts `jax.distributed` if the flags ask. Otherwise no port is opened, and no cluster sought."""
    address, count, index = by_hand = (arguments.coordinator, arguments.processes, arguments.process_id)
    if by_hand == (None, None, None) and not arguments.cluster:
        return False
    if by_hand.count(None) != (3 if arguments.cluster else 0):
        raise ConfigError("give either --cluster, or all of --coordinator, --processes and --process-id")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM, on which fnrl saves
    if arguments.cluster:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ConfigError(f"--cluster found no Slurm job or TPU pod: {error}") from None
        return True
    if not address.rpartition(":")[0] or not address.rpartition(":")[2].isdigit():
        raise ConfigError(f"--coordinator should be HOST:PORT, but is {address}")
    if not 0 <= index < count:
        raise ConfigError(f"--process-id should be from 0 to {count - 1}, but is {index}")
    # JAX would otherwise listen on every interface.
    jax.distributed.initialize(
        address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    return True
