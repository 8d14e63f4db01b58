"""An env's `info`: at an episode's end, success and each key of `log.info`; and what each step keeps."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.types import Array, Tree, float_dtype
from fnrl.errors import ConfigError

SUCCESS_KEYS = ("is_success", "success")
# For what an env did not give. A NaN is read so too, but here it would trip `jax_debug_nans`.
MISSING = math.inf
_LARGEST_KEPT = 1024  # entries of one key


def info_names(keys: Sequence[str]) -> list[str]:
    """What each entry is logged as, after `episode_` or `eval_`."""
    return ["success", *(f"info/{key}" for key in keys)]


@functools.cache
def no_info(info_count: int) -> np.ndarray:
    """All missing. Every step shares it, so it costs no allocation."""
    missing = np.full(1 + info_count, MISSING)
    missing.flags.writeable = False
    return missing


def as_mapping(info: object) -> Mapping[object, object]:
    """An `info` that is no dict says nothing."""
    return info if isinstance(info, Mapping) else {}


def _holds_numbers(dtype: Tree) -> bool:
    """Flags do, and a random key does not."""
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating))


def is_number(value: object) -> bool:
    """True for one number or flag, also in an array of one entry, and for a traced one."""
    if isinstance(value, jax.Array):
        return value.size == 1 and _holds_numbers(value.dtype)
    if isinstance(value, numbers.Real):
        return True
    try:
        array = np.asarray(value)
    except Exception:  # a user's object may fail to convert in any way
        return False
    return array.size == 1 and array.dtype.kind in "biuf"


def _entries(info: object, keys: Sequence[str]) -> list[object]:
    given = as_mapping(info)
    for key in keys:
        if key in given and not is_number(given[key]):
            raise ConfigError(
                f"`log.info` names `{key}`, which should be one number in the env's info, "
                f"but is {repr(given[key])[:80]}"
            )
    # Nobody asked for success, so an env that means something else by the word must still train.
    success = next((given[key] for key in SUCCESS_KEYS if key in given), MISSING)
    return [success if is_number(success) else MISSING, *(given.get(key, MISSING) for key in keys)]


def read_info(info: object, keys: Sequence[str]) -> np.ndarray:
    """`[1 + len(keys)]`, with `MISSING` for what `info` does not hold."""
    return np.array([np.asarray(entry, float).item() for entry in _entries(info, keys)])


def trace_info(info: object, keys: Sequence[str]) -> Array:
    """`read_info` for a JAX env."""
    return jnp.stack([jnp.asarray(entry, float_dtype()).reshape(()) for entry in _entries(info, keys)])


def team_info(by_agent: Tree, top_level: Tree, xp: ModuleType = np) -> Tree:
    """The mean of `by_agent`, `[agents, entries]`, over those who reported an entry; else `top_level`."""
    given = xp.isfinite(by_agent)
    return xp.where(
        given.any(0), xp.where(given, by_agent, 0).sum(0) / xp.maximum(given.sum(0), 1), top_level
    )


def numeric_entries(info: object) -> dict[str, np.ndarray]:
    """An example of each entry that could be kept with a transition."""
    examples = {}
    for key, value in as_mapping(info).items():
        if isinstance(value, list | tuple) and all(isinstance(entry, numbers.Real) for entry in value):
            value = np.asarray(value)
        is_array = isinstance(value, np.ndarray | np.generic | jax.Array | numbers.Real)
        if isinstance(key, str) and is_array and _holds_numbers(getattr(value, "dtype", float)):
            examples[key] = np.zeros(getattr(value, "shape", ()), float_dtype())
    return {key: example for key, example in examples.items() if 0 < example.size <= _LARGEST_KEPT}


def kept_entries(
    info: object, examples: Mapping[str, Tree], xp: ModuleType = np, agents: Sequence[object] = ()
) -> Tree:
    """`Outcome.kept_info`. An example is an array, or a dict of them by agent.

    It stands in for an entry that is missing. A number that only a team's `agents` give is their mean.
    """
    given = as_mapping(info)

    def read(key: str, source: object, like: np.ndarray) -> Tree:
        try:
            value = xp.array(as_mapping(source).get(key, like), like.dtype)
        except (TypeError, ValueError):
            raise ConfigError(
                f"`{key}` in the env's info should hold numbers, but is {repr(as_mapping(source)[key])[:80]}"
            ) from None
        if value.shape != like.shape and not value.size == like.size == 1:
            raise ConfigError(f"`{key}` in the env's info had shape {like.shape}, and now has {value.shape}")
        return value.reshape(like.shape)

    def entry(key: str, like: Tree) -> Tree:
        if isinstance(like, dict):
            return {name: read(key, given.get(name), of_agent) for name, of_agent in like.items()}
        if agents and key not in given:
            return sum(read(key, given.get(name), like) for name in agents) / len(agents)
        return read(key, given, like)

    return {key: entry(key, like) for key, like in examples.items()} or None


def to_sum(kept: Tree, key: str) -> Tree:
    """What a step adds to a sum of `log.info_sums`. Like a team's return, it is the mean over the agents."""
    entries = jax.tree.leaves(kept[key])
    return sum(entries) / len(entries)


def examples_in(info: object, agents: Sequence[object]) -> dict[str, Tree]:
    """`numeric_entries`, and those that a team gives for each agent."""
    by_agent = [numeric_entries(as_mapping(info).get(name)) for name in agents]
    found = {key: like for entries in by_agent for key, like in entries.items()}
    return {key: dict.fromkeys(agents, like) for key, like in found.items()} | numeric_entries(info)
