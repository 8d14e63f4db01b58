"""A checkpoint's manifest. Its `arrays` end up as a map from today's names to those in the files."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import numpy as np

from fnrl.core.types import Tree
from fnrl.storage.migrations import Chain, Stored
from fnrl.storage.migrations.array_names import into_auxiliary

_SUMS = ("episode", "tally.episodes", "tally.metrics", "tally.info")


def _to_2(manifest: Stored) -> Stored:
    progress = dict(manifest["progress"])
    names = progress.pop("arrays")
    modes = {"imported": "iteration" not in names, "replay_saved": "replay.size" in names}
    return manifest | {"progress": progress | modes, "arrays": names, "in_orbax": True}


def _to_3(manifest: Stored) -> Stored:
    """Sums gained their rounding errors, and a best policy's return a name that says where it came from."""
    names = {f"{name}.total" if name in _SUMS else name: name for name in manifest["arrays"]}
    progress = dict(manifest["progress"])
    progress["runs"] = [
        run | {"picked_return": run.get("best_return"), "best_return": None} for run in progress["runs"]
    ]
    progress["first_data_checksum"] = progress.pop("data_checksum", None)
    return manifest | {"progress": progress, "arrays": into_auxiliary(names)}


CHAIN: Chain = (_to_2, _to_3)


def read_orbax(path: Path, names: Sequence[str], seeds: int) -> dict[str, np.ndarray]:
    """Version 1's arrays. A job of several processes saved spare slots after the seeds."""
    import orbax.checkpoint as ocp  # slow to import

    if not names:
        return {}
    request = ocp.args.PyTreeRestore(
        item=dict.fromkeys(names, 0),
        restore_args={name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names},
        partial_restore=True,
    )
    with ocp.PyTreeCheckpointer() as checkpointer:
        arrays = checkpointer.restore(path.resolve() / "arrays", args=request)
    return {name: array[:seeds] if name.startswith("replay.") else array for name, array in arrays.items()}


def first_data_checksum(episodes: Callable[[], Iterable[Tree]]) -> str:
    """Version 2's checksum of a dataset, which went through all episodes for each field in turn."""
    digest = hashlib.sha256()
    for index in range(len(jax.tree.leaves(next(iter(episodes()))))):
        for episode in episodes():
            digest.update(np.ascontiguousarray(jax.tree.leaves(episode)[index]).data)
    return digest.hexdigest()
