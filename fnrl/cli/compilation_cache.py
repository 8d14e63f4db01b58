"""Keeps compiled programs from one command to the next. If the cache fails, JAX warns and compiles."""

from pathlib import Path

import jax
import platformdirs

LIMIT = 2**29  # bytes of the default cache
_SHORTEST_COMPILATION = 0.1  # seconds


def keep_compilations(named: str | None, switched_off: bool, in_a_job: bool = False) -> None:
    """In the folder that the flag names, or else JAX's own setting, or else in the user's cache folder."""
    if switched_off:
        jax.config.update("jax_enable_compilation_cache", False)
    # XLA would keep a GPU's autotuning results there too, and fail to compile if it cannot write them.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # Only a job's first process writes. With a home folder each, the next launch would load the programs in
    # that one, while the others compile them and wait for its share of the autotuning.
    if named is None and (in_a_job or jax.config.values["jax_compilation_cache_dir"]):
        return
    if named is None:
        folder = str(platformdirs.user_cache_path("fnrl", appauthor=False) / "programs")
        jax.config.update("jax_compilation_cache_max_size", LIMIT)
    else:  # JAX reads buckets too
        folder = named if "://" in named else str(Path(named).expanduser().resolve())
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _SHORTEST_COMPILATION)
