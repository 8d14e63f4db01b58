"""Opens a Minari dataset, and stands in for an env where a dataset is all there is."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from fnrl.core.types import Key, Tree
from fnrl.errors import ConfigError, require_extra
from fnrl.spaces.observations import Observations

if TYPE_CHECKING:
    import minari

MODULES = ("minari", "h5py", "PIL")
_FIRST_WITH_JPEG = (0, 5, 2)


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, AssertionError, ImportError, NotImplementedError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ConfigError(f"cannot learn from `replay.data`, {source}: {reason}") from error


def find_dataset(source: str) -> Path:
    """`source` is a folder, or the id of a dataset on this machine."""
    require_extra("`replay.data`", "minari", *MODULES)
    from minari.storage import get_dataset_path

    here = Path(source).expanduser().absolute()
    places = [here] if here.exists() else [here, get_dataset_path(source)]
    candidates = [places[-1] / "data", places[-1]]
    if found := next((folder for folder in candidates if (folder / "metadata.json").is_file()), None):
        return found
    if any((folder / "main_data.hdf5").is_file() for folder in candidates):
        raise ConfigError(
            f"`replay.data`, {source}, has no metadata.json, so it is from Minari version 0.4 or earlier. "
            "Download a newer version of the dataset."
        )
    searched = " or in ".join(map(str, dict.fromkeys(places)))
    raise ConfigError(
        f"`replay.data` is {source}, but there is no Minari dataset in {searched}. "
        "A relative path starts from the working directory. Give the folder that `fnrl record` wrote, or the "
        "id of a dataset that `minari download` has fetched."
    )


def open_dataset(source: str) -> "minari.MinariDataset":
    folder = find_dataset(source)
    import minari
    from minari.dataset.minari_storage import MinariStorage

    with reading(source):
        metadata = MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            # Minari would find them by making the env that the file names, which can be any code.
            raise ValueError("its metadata does not hold its spaces")
        storage = MinariStorage.read(folder)
        version = tuple(map(int, re.findall(r"\d+", metadata["minari_version"])))
        if "jpeg_encoding" not in metadata and version < _FIRST_WITH_JPEG:
            spaces = (storage.observation_space, storage.action_space)
            storage = type(storage)(folder, *spaces, jpeg_encoding=False)
        return minari.MinariDataset(storage)


class DatasetSpaces:
    """A JAX env that has a dataset's spaces. Training only ever resets it."""

    def __init__(self, source: str) -> None:
        dataset = open_dataset(source)
        self.observation_space = dataset.observation_space
        self.action_space = dataset.action_space
        self._zeros = Observations(self.observation_space).example

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        return {}, jax.tree.map(jnp.asarray, self._zeros)

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, ...]:
        return *self.reset(key), 0.0, True, False
