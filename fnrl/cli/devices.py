"""JAX settings that the command line makes for its own process. The library never does."""

from collections.abc import Sequence

from fnrl.backend import cpu_threads
from fnrl.config.schema import Config


def arrange_cpu(configs: Sequence[Config], one_at_a_time: bool = False) -> None:
    """Call it before JAX's backend starts."""
    parts = [config.seeds * config.train.data_parallel for config in configs]
    cpu_threads.use_every_core(max(parts) if one_at_a_time else sum(parts))
