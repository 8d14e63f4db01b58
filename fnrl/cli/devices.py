"""JAX settings that the command line makes for its own process. The library never does."""

import contextlib
import os
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import jax

from fnrl.config.schema import Config
from fnrl.envs.make import make_env

_SMALL_UPDATE = 2**21  # one thread and two broke even at about twice this


def _use_every_core(parts: int) -> None:
    """One CPU device for each core, when there are several runs, or shards of one, to share out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if parts > 1 and cores > 1 and not chosen:
        # A few more devices than cores beats filling the last device with spare runs.
        with contextlib.suppress(RuntimeError):  # a backend has already started
            jax.config.update("jax_num_cpu_devices", parts if parts < 2 * cores else cores)


def _multiplications(config: Config, inputs: int, agents: int) -> int:
    """Roughly, in one network's pass over a batch."""
    rows = getattr(config.agent, "minibatch_size", config.replay.batch_size) + config.env.count
    layers = max(config.network.hidden, config.network.for_critic().hidden, key=sum)
    return agents * rows * sum(a * b for a, b in pairwise((inputs, *layers)))


def _is_small(config: Config) -> bool:
    network, env = config.network, config.env
    unknown = config.agent.name == "custom" or network.actor or network.critic
    heavy = network.recurrent or not (env.on_host or env.suite == "builtin") or config.train.data_parallel > 1
    if unknown or heavy or _multiplications(config, 0, 1) > _SMALL_UPDATE:
        return False
    with contextlib.closing(make_env(env, config.needs_env_state)) as made:
        inputs = sum(leaf.size for leaf in jax.tree.leaves(made.task.example_observation))
        return _multiplications(config, inputs, len(made.task.names) or 1) <= _SMALL_UPDATE


def arrange_cpu(configs: Sequence[Config]) -> None:
    """Call it before JAX's backend starts. A small update is faster on one thread than handed between two."""
    _use_every_core(sum(config.seeds * config.train.data_parallel for config in configs))
    # The variable would also shrink an accelerator's pool of threads.
    only_cpu = jax.config.values["jax_platforms"] == "cpu" or not any(
        map(find_spec, ("jax_plugins", "libtpu"))
    )
    kinds = {repr((c.env, c.network, c.replay, c.agent.name)): c for c in configs}.values()
    if only_cpu and "PJRT_NPROC" not in os.environ and all(map(_is_small, kinds)):
        os.environ["PJRT_NPROC"] = "1"


def keep_compilations(folder: str | None) -> None:
    if folder is not None:
        jax.config.update("jax_compilation_cache_dir", str(Path(folder).expanduser().resolve()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
