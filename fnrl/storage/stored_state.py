"""Between the state of some runs and a checkpoint's named arrays. The leading axis is the run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.agents.base import NETWORKS
from fnrl.core.trees import from_named_leaves, named_leaves, take
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.replay.ring import ReplayBuffer
from fnrl.replay.rollout import Rollout
from fnrl.storage.checkpoints import Checkpoints
from fnrl.training.iteration import RunState

_ROWS = "replay.rows."


def _with_rows(state: RunState, change: Callable[[Tree], Tree]) -> RunState:
    return state._replace(replay=state.replay._replace(rows=change(state.replay.rows)))


def stored_part(state: RunState, buffer: ReplayBuffer | Rollout, with_replay: bool) -> RunState:
    """`state` with only the filled rows of replay, or with no replay. A rollout is always kept whole."""
    if isinstance(buffer, Rollout):
        return state
    if not with_replay:
        return state._replace(replay=None)  # type: ignore[arg-type]
    filled = np.s_[:, :, : int(state.replay.size[0])]
    return _with_rows(state, lambda rows: buffer._as_fields(take(rows, filled)))


def restore_state(
    shapes: RunState,
    buffer: ReplayBuffer | Rollout,
    arrays: Mapping[str, np.ndarray],
    runs: int,
    source: Path,
) -> RunState:
    template = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((runs, *leaf.shape[1:]), leaf.dtype), shapes)
    if isinstance(buffer, Rollout):
        return _filled_in(template, arrays, source)
    filled = max((array.shape[2] for name, array in arrays.items() if name.startswith(_ROWS)), default=0)

    def stored(rows: Tree) -> Tree:
        return buffer._as_fields(take(rows, np.s_[:, :, :filled]))

    def ring(rows: np.ndarray) -> np.ndarray:
        if filled == buffer.length:
            return rows
        whole = np.zeros((*rows.shape[:2], buffer.length, *rows.shape[3:]), rows.dtype)
        whole[:, :, :filled] = rows
        return whole

    state = _filled_in(_with_rows(template, partial(jax.eval_shape, stored)), arrays, source)
    return _with_rows(state, lambda fields: jax.tree.map(ring, buffer._as_rows(fields)))


def _filled_in(template: RunState, arrays: Mapping[str, np.ndarray], source: Path) -> RunState:
    whole = dict(arrays)
    for name, wanted in named_leaves(template).items():
        unsaved_replay = name.startswith("replay.") and "replay.size" not in arrays
        if unsaved_replay or not wanted.size:
            whole[name] = np.zeros(wanted.shape, wanted.dtype)
    return from_named_leaves(template, whole, str(source))


def with_networks_of(folder: Path, shapes: Tree, seeds: Sequence[int]) -> Callable[[Tree], Tree]:
    """A function that gives agents the networks and normaliser of a folder's newest checkpoint."""
    source, checkpoint = f"`train.init_from` ({folder})", Checkpoints(folder).newest()
    if checkpoint is None:
        raise ConfigError(f"{source} holds no checkpoint")
    healthy = {
        run["seed"]: index for index, run in enumerate(checkpoint.progress["runs"]) if "error" not in run
    }
    if not healthy:
        raise ConfigError(f"every run of {source} failed")
    chosen = [healthy.get(seed, list(healthy.values())[i % len(healthy)]) for i, seed in enumerate(seeds)]

    def carried(
        arrays: Mapping[str, Any], fields: Sequence[str] = (*NETWORKS, "normalizer")
    ) -> dict[str, Any]:
        return {name: array for name, array in arrays.items() if name.partition(".")[0] in fields}

    saved = carried({name.removeprefix("agent."): array for name, array in checkpoint.arrays().items()})
    if not (ours := carried(named_leaves(shapes))):
        raise ConfigError(f"{source} has nothing to fill: this agent's state has no `actor` or `critic`")
    for name in sorted(carried(dict.fromkeys(ours.keys() ^ saved.keys()), ("actor", "critic", "normalizer"))):
        raise ConfigError(f"`{name}` is {'missing from' if name in ours else 'left over in'} {source}")
    found = {}
    for name, wanted in ours.items():
        if (array := saved.get(name, saved.get(name.removeprefix("target_")))) is not None:
            if array.shape[1:] != wanted.shape:
                raise ConfigError(f"`{name}` has shape {array.shape[1:]} in {source}, not {wanted.shape}")
            found[name] = array[chosen]
    return lambda agents: from_named_leaves(agents, named_leaves(agents) | found, source)


def join_runs(parts: list[Tree]) -> Tree:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def arrays_of(state: Tree, runs: slice) -> dict[str, Any]:
    """Replay that is still on its devices is saved with its spare slots, which reading drops."""
    return {name: a if isinstance(a, jax.Array) else a[runs] for name, a in named_leaves(state).items()}
