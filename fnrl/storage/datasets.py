"""Minari datasets, to and from transitions. They hold single frames, whatever `env.frame_stack` is."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Transition, Tree, float_dtype
from fnrl.errors import ConfigError, require_extra
from fnrl.spaces.actions import DiscreteActions, unbounded_from
from fnrl.spaces.observations import categories, map_parts
from fnrl.spaces.products import Factor, map_factors
from fnrl.spaces.tasks import Solo
from fnrl.storage.files import PARTIAL, writing_to

if TYPE_CHECKING:
    import minari

_MODULES = ("minari", "h5py", "PIL")


class Episode(NamedTuple):
    """T steps. `observations` has one more, which is the last step's next observation."""

    observations: Tree
    actions: Tree
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray


def _data_folder(source: str) -> Path:
    from minari.storage import get_dataset_path

    folder = Path(source).expanduser()
    folder = folder if folder.exists() else get_dataset_path(source)
    for candidate in (folder / "data", folder):
        if (candidate / "metadata.json").is_file():
            return candidate
    raise ConfigError(
        f"`replay.data` is {source}, but there is no Minari dataset in {folder.absolute()}. Give the folder "
        "that `fnrl record` wrote, or the id of a dataset that `minari download` has fetched."
    )


def _open(folder: Path) -> "minari.MinariDataset":
    import minari
    from minari.dataset.minari_storage import MinariStorage

    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        # Minari would find them by making the env that the file names, which can be any code.
        raise ValueError("its metadata does not hold its spaces")
    return minari.MinariDataset(folder)


def _differences(what: str, theirs: spaces.Space, ours: spaces.Space, bounds: bool) -> Iterator[str]:
    """What would change the arrays' meaning. An observation's bounds and float width do not."""
    if isinstance(theirs, spaces.Dict) and isinstance(ours, spaces.Dict):
        for key in {**theirs.spaces, **ours.spaces}:
            if key in theirs.spaces and key in ours.spaces:
                yield from _differences(f"{what}[{key!r}]", theirs[key], ours[key], bounds)
            else:
                yield f"{what}[{key!r}] is only in the {'env' if key in ours.spaces else 'data'}"
    elif isinstance(theirs, spaces.Tuple) and isinstance(ours, spaces.Tuple) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs.spaces, ours.spaces, strict=True)):
            yield from _differences(f"{what}[{index}]", *pair, bounds)
    elif not _same_array(theirs, ours, bounds):
        yield f"{what} is {theirs} in the data, but {ours} in the env"


def _same_array(theirs: spaces.Space, ours: spaces.Space, bounds: bool) -> bool:
    if not isinstance(ours, type(theirs)) or theirs.shape != ours.shape or ours.shape is None:
        return False
    if not (isinstance(theirs, spaces.Box) and isinstance(ours, spaces.Box)):
        return np.array_equal(categories(theirs) or (), categories(ours) or ())
    their_bounds, our_bounds = (np.array([each.low, each.high], float) for each in (theirs, ours))
    unbounded = abs(their_bounds) >= unbounded_from(theirs)  # where `env.action_bounds` gives the env's
    same_bounds = (np.isclose(their_bounds, our_bounds) | unbounded).all()
    return theirs.low.dtype.kind == ours.low.dtype.kind and bool(same_bounds or not bounds)


def _transitions(episode: "minari.EpisodeData", task: Solo) -> Transition:
    steps = len(episode.rewards)
    observations = task.pack(episode.observations, (steps + 1,))

    def as_executed(factor: Factor, values: np.ndarray) -> np.ndarray:
        values = np.asarray(values, factor.example.dtype).reshape(steps, *factor.example.shape)
        if isinstance(factor, DiscreteActions):
            return values
        bounds = (each.reshape(factor.example.shape) for each in (factor.low, factor.high))
        return np.clip(values, *bounds).astype(values.dtype)

    action = map_factors(as_executed, task.actions, episode.actions)
    terminated = np.array(episode.terminations, bool).reshape(steps)
    truncated = np.array(episode.truncations, bool).reshape(steps)
    truncated[-1] |= not terminated[-1]  # no window may run on into the next episode
    reward = np.asarray(episode.rewards, float_dtype()).reshape(steps)
    rows = Transition(
        take(observations, slice(-1)),
        action,
        reward,
        take(observations, slice(1, None)),
        terminated,
        truncated,
    )
    for name, values in named_leaves(rows).items():
        if not np.isfinite(values).all():
            raise ValueError(f"episode {episode.id} has NaN or infinity in its {name}")
    return rows


def read_dataset(source: str, task: Solo) -> Transition:
    """Every transition, in order. `source` is a folder, or the id of a dataset on this machine."""
    require_extra("`replay.data`", "minari", *_MODULES)
    folder = _data_folder(source)
    try:
        dataset = _open(folder)
        differences = [
            *_differences(
                "the observation", dataset.observation_space, task.observations.space, bounds=False
            ),
            *_differences("the action", dataset.action_space, task.actions.space, bounds=True),
        ]
        if differences:
            raise ValueError("; ".join(differences))
        episodes = [_transitions(episode, task) for episode in dataset.iterate_episodes() if len(episode)]
        if not episodes:
            raise ValueError("it holds no steps")
    except (OSError, ValueError, KeyError, AssertionError, ImportError, NotImplementedError) as error:
        raise ConfigError(f"cannot learn from `replay.data`, {source}: {error}") from error
    return jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)


def checksum(transitions: Transition) -> str:
    """Of the values, so that it survives a copy to another format."""
    digest = hashlib.sha256()
    for values in jax.tree.leaves(transitions):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def write_dataset(folder: Path, task: Solo, episodes: Iterable[Episode], description: str) -> None:
    """The folder takes its name only once it is whole. Pictures are stored without loss."""
    require_extra("Recording", "minari", *_MODULES)
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} already exists. Choose another folder for the dataset.")
    space = task.observations.space
    name = re.sub(r"[^\w-]", "-", folder.resolve().name)
    metadata = {
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "description": description,
    }
    partial = folder.resolve().with_name(folder.resolve().name + PARTIAL)
    try:
        with writing_to(folder):
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            storage = MinariStorage.new(partial / "data", space, task.actions.space, jpeg_encoding=False)
            storage.update_metadata(metadata)
        for episode in episodes:
            observations = map_parts(
                lambda part, value: value.astype(part.dtype), space, episode.observations
            )
            with writing_to(folder):
                storage.update_episodes(
                    [EpisodeBuffer(**episode._replace(observations=observations)._asdict())]
                )
        with writing_to(folder):
            partial.replace(folder.resolve())
    finally:
        shutil.rmtree(partial, ignore_errors=True)
