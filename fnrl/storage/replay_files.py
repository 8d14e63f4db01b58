"""Replay between its devices and a checkpoint, a piece at a time, so that it is never held twice.

Each named array is a compressed Zarr array with a leading axis of seeds. A piece is one of its chunks
on each device, so the processes of a job write side by side and never to the same file.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.trees import byte_size
from fnrl.core.types import Array
from fnrl.errors import ConfigError
from fnrl.training import distributed
from fnrl.training.driver import Driver

ROWS = "replay.rows."  # how the names of these arrays start
_SMALLEST_PIECE = 2**25  # bytes
_MOST_PIECES = 64  # about: a larger replay has larger pieces, and not more files
# A checkpoint is synced once it is whole, and some file systems refuse TensorStore's own syncs and locks.
_CONTEXT = {"file_io_sync": False, "file_io_locking": {"mode": "none"}}

Index = tuple[slice, ...]


class StoredArray(Protocol):
    """An array in memory or on disk. `np.asarray` of a slice of it reads that slice."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Index, /) -> object: ...


def piece_bytes(replay_bytes: int) -> int:
    """The most that moves at once, of a replay of this size."""
    return min(replay_bytes, max(_SMALLEST_PIECE, replay_bytes // _MOST_PIECES))


def _spec(folder: Path, name: str) -> dict[str, object]:
    path = folder.resolve() / quote(name.removeprefix(ROWS), safe="")  # an observation's key is any text
    return {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{path}/"}, "context": _CONTEXT}


def open_rows(folder: Path, name: str) -> StoredArray:
    import tensorstore  # slow to import, and a run starts without it

    return tensorstore.open(_spec(folder, name), read=True).result()


def _piece_length(driver: Driver, filled: int) -> int:
    """In time steps. A power of two, so that a run compiles few programs to read pieces with."""
    rows = driver.shapes.replay.rows
    capacity = jax.tree.leaves(rows)[0].shape[1 + driver.iteration.store.time_axis]
    fitting = piece_bytes(byte_size(rows)) * capacity // byte_size(rows)
    return 1 << (max(min(fitting, filled), 1).bit_length() - 1)


def _pieces(filled: int, length: int) -> Iterator[tuple[int, int]]:
    """Each piece's start, and how many of its steps the piece before holds too. All have one length."""
    for first in range(0, filled, length):
        start = min(first, filled - length)
        yield start, first - start


def _with(index: Sequence[slice], axis: int, part: slice) -> Index:
    return (*index[:axis], part, *index[axis + 1 :])


def save_rows(driver: Driver, runs: slice, folder: Path) -> list[str]:
    """Write the filled rows of `runs`, and return the arrays' names. Every process of a job calls it."""
    import tensorstore

    axis = 1 + driver.iteration.store.time_axis
    count = runs.stop - runs.start
    filled = int(driver.read(lambda state: state.replay.size).max())
    length = _piece_length(driver, filled)

    def create(name: str, piece: Array) -> tensorstore.TensorStore:
        shape = [count, *piece.shape[1:]]
        shape[axis] = filled
        on_device = piece.sharding.shard_shape(piece.shape)
        metadata = {
            "chunks": [min(on_device[0], count), *on_device[1:]],
            "compressor": {"id": "zstd", "level": 1},
        }
        spec = _spec(folder, name) | {"metadata": metadata}
        if distributed.is_leader():
            tensorstore.open(spec, create=True, shape=shape, dtype=piece.dtype).result()
        distributed.barrier()
        return tensorstore.open(spec).result()

    files: dict[str, tensorstore.TensorStore] = {}
    for start, repeated in _pieces(filled, length):
        for name, piece in driver.read_rows(start, length).items():
            if not piece.size:
                continue
            if name not in files:
                files[name] = create(name, piece)
            for shard in piece.addressable_shards:
                first_slot, end_slot, _ = shard.index[0].indices(len(piece))
                first = max(first_slot, runs.start)
                end = min(end_slot, runs.stop)
                if shard.replica_id or first >= end:
                    continue
                values = np.asarray(shard.data)[first - first_slot : end - first_slot]
                values = values[_with([slice(None)] * piece.ndim, axis, slice(repeated, None))]
                place = _with(shard.index, 0, slice(first - runs.start, end - runs.start))
                place = _with(place, axis, slice(start + repeated, start + length))
                files[name][place].write(values, can_reference_source_data_indefinitely=True).result()
    return [ROWS + name for name in files]


def restore_rows(
    driver: Driver, folders: Sequence[tuple[int, Mapping[str, StoredArray]]], source: str
) -> None:
    """Fill the driver's empty rows. `folders` has each run folder's count of seeds, and its arrays."""
    store = driver.iteration.store
    axis = 1 + store.time_axis
    filled = int(driver.read(lambda state: state.replay.size).max())
    length = _piece_length(driver, filled)
    one_piece = jax.eval_shape(lambda: store.to_arrays(store.init(), jnp.int32(0), length))
    slots = [(arrays, seed) for count, arrays in folders for seed in range(count)]
    slots += slots[:1] * (driver.placement.slots - len(slots))  # as `Placement.pad` fills spare slots
    for name, wanted in one_piece.items():
        shape = (*wanted.shape[: axis - 1], filled, *wanted.shape[axis:])
        for _, arrays in folders if filled and wanted.size else ():
            if ROWS + name not in arrays or arrays[ROWS + name].shape[1:] != shape:
                raise ConfigError(f"{source} has no array `{ROWS}{name}` of shape {shape}")

    def read(name: str, start: int, index: Index) -> np.ndarray:
        """One device's part of a piece. Neighbouring seeds of a folder share chunks, so they are one read."""
        wanted = one_piece[name]
        if not wanted.size:
            return np.zeros((driver.placement.slots, *wanted.shape), wanted.dtype)[index]
        index = _with(index, axis, slice(start, start + length))
        parts = [
            np.asarray(arrays[ROWS + name][_with(index, 0, seeds)], wanted.dtype)
            for arrays, seeds in _stretches(slots[index[0]])
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    write = driver.rows_writer()
    sharding = driver.placement.of_rows(store.time_axis)
    for start, _ in _pieces(filled, length):
        piece: dict[str, Array] = {
            name: jax.make_array_from_callback(
                (driver.placement.slots, *wanted.shape), sharding, partial(read, name, start)
            )
            for name, wanted in one_piece.items()
        }
        write(start, piece)


def _stretches(
    slots: Sequence[tuple[Mapping[str, StoredArray], int]],
) -> list[tuple[Mapping[str, StoredArray], slice]]:
    """Joins the slots that hold consecutive seeds of one folder."""
    stretches: list[tuple[Mapping[str, StoredArray], slice]] = []
    for arrays, seed in slots:
        first = seed
        if stretches and stretches[-1][0] is arrays and stretches[-1][1].stop == seed:
            first = stretches.pop()[1].start
        stretches.append((arrays, slice(first, seed + 1)))
    return stretches
