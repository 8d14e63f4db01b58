"""`train.init_from`: which arrays of another run's checkpoint start this one."""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.algorithms.common.state import (
    ENCODER,
    MIXER,
    NETWORKS,
    REWARD_STATISTICS,
    TARGET_MIXER,
    VALUE_SCALE,
    AgentState,
    users_entries,
)
from fnrl.core.trees import from_named_leaves, named_leaves
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.storage.checkpoints import Checkpoint, Checkpoints
from fnrl.storage.migrations.absent import agent_state_prefixes, is_under
from fnrl.storage.stored_state import AGENT

log = logging.getLogger("fnrl")
_AUXILIARY = tuple(
    f"auxiliary.{name}" for name in (ENCODER, MIXER, TARGET_MIXER, REWARD_STATISTICS, VALUE_SCALE)
)
_CARRIED = (*NETWORKS, "normalizer", *_AUXILIARY)
_REQUIRED = ("actor", "critic", "normalizer", *_AUXILIARY)  # both runs must have the same arrays under these


def with_networks_of(
    folder: Path, shapes: Tree, seeds: Sequence[int], unit_weights: bool
) -> Callable[[Tree], Tree]:
    """A function that gives agents the networks and normaliser of a folder's newest checkpoint.

    `shapes` is one agent's state. Where that wraps a built-in agent's, its own networks are carried too.
    """
    source = f"`train.init_from` ({folder})"
    checkpoint = Checkpoints(folder).newest()
    if checkpoint is None:
        raise ConfigError(f"{source} holds no checkpoint")
    chosen = _source_runs(checkpoint, seeds, source)
    ours = named_leaves(shapes)
    stored = {name.removeprefix(AGENT) for name in checkpoint.names if name.startswith(AGENT)}

    prefixes = agent_state_prefixes(shapes)
    origins: dict[str, str] = {}  # for each of our arrays, its name in the source
    for prefix in prefixes or [""]:
        origins |= _match(ours, prefix, stored, _stored_prefix(stored, prefix), source)
    if not origins:
        raise ConfigError(f"{source} has nothing to fill: this agent's state has no `actor` or `critic`")
    if prefixes:
        wrappers = _wrapper_networks(shapes)
        origins |= {name: name for name in wrappers if name in stored}
        if fresh := [name for name in wrappers if name not in stored]:
            log.warning("%s does not hold %s, which start(s) afresh.", source, ", ".join(fresh))

    arrays = checkpoint.arrays({AGENT + origin for origin in origins.values()}.__contains__)
    found = {}
    for name, origin in origins.items():
        array = arrays[AGENT + origin]
        if array.shape[1:] != ours[name].shape:
            raise ConfigError(f"`{name}` has shape {array.shape[1:]} in {source}, not {ours[name].shape}")
        found[name] = array[chosen]
    if unit_weights:
        _require_unit_weights(found, source)
    return lambda agents: from_named_leaves(agents, named_leaves(agents) | found, source)


def _require_unit_weights(arrays: Mapping[str, np.ndarray], source: str) -> None:
    policy = "actor" if any(name.startswith("actor.") for name in arrays) else "critic"
    heads = (kernel for name, kernel in arrays.items() if re.fullmatch(rf"{policy}\..*head.*\.kernel", name))
    if not all(np.allclose(np.linalg.norm(kernel, axis=-2), 1, atol=1e-3) for kernel in heads):
        raise ConfigError(
            f"{source} was trained without `network.unit_weights`, and the first step would rescale every "
            "unit of its policy. Set `network.unit_weights=false`."
        )


def _source_runs(checkpoint: Checkpoint, seeds: Sequence[int], source: str) -> list[int]:
    """Each seed starts from the same seed if the source has it, and otherwise from the source's in turn."""
    healthy = {run.seed: index for index, run in enumerate(checkpoint.progress.runs) if not run.failed}
    if not healthy:
        raise ConfigError(f"every run of {source} failed")
    in_turn = list(healthy.values())
    return [healthy.get(seed, in_turn[place % len(in_turn)]) for place, seed in enumerate(seeds)]


def _stored_prefix(stored: Collection[str], prefix: str) -> str:
    """Where the source keeps its agent: only one of the two runs may have wrapped it."""
    role = ".actor." if any(".actor." in f".{name}." for name in stored) else ".critic."
    found = {f".{name}.".partition(role)[0] for name in stored if role in f".{name}."}
    places = {f"{place[1:]}." if place else "" for place in found}
    return places.pop() if len(places) == 1 else prefix


def _match(
    ours: Mapping[str, object], prefix: str, stored: Collection[str], stored_prefix: str, source: str
) -> dict[str, str]:
    """The source's name for each network array of the agent at `prefix`."""

    def carried(names: Collection[str], start: str) -> set[str]:
        inside = (name.removeprefix(start) for name in names if name.startswith(start))
        return {name for name in inside if is_under(name, _CARRIED)}

    wanted = carried(ours, prefix)
    offered = carried(stored, stored_prefix)
    unmatched = sorted(name for name in wanted ^ offered if is_under(name, _REQUIRED))
    if wanted and unmatched:
        problem = "missing from" if unmatched[0] in wanted else "left over in"
        hint = ". `agent.normalize_observations` and `agent.normalize_rewards` must be as they are there"
        is_normalizer = is_under(unmatched[0], ("normalizer", f"auxiliary.{REWARD_STATISTICS}"))
        raise ConfigError(f"`{unmatched[0]}` is {problem} {source}{hint if is_normalizer else ''}")
    origins = {}
    for name in sorted(wanted):
        origin = name if name in offered else name.removeprefix("target_")  # a new target copies its network
        if origin in offered:
            origins[prefix + name] = stored_prefix + origin
    return origins


def _wrapper_networks(shapes: Tree) -> list[str]:
    """The arrays of floats beside the wrapped agent. Optax's state, counters and scalars start afresh."""

    def is_not_ours(node: object) -> bool:
        return isinstance(node, AgentState) or type(node).__module__.partition(".")[0] == "optax"

    def ours_of(node: Tree) -> Tree:
        if isinstance(node, AgentState):
            return {"auxiliary": jax.tree.map(ours_of, users_entries(node), is_leaf=is_not_ours)}
        return None if is_not_ours(node) else node

    rest = jax.tree.map(ours_of, shapes, is_leaf=is_not_ours)
    leaves = named_leaves(rest).items()
    return [name for name, leaf in leaves if leaf.ndim and jnp.issubdtype(leaf.dtype, jnp.floating)]
