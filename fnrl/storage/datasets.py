"""Minari datasets, to and from transitions. They hold single frames, whatever `env.frame_stack` is."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Transition, Tree, float_dtype
from fnrl.envs.config import EnvConfig
from fnrl.envs.identity import EnvIdentity
from fnrl.envs.minari import MODULES, open_dataset, reading
from fnrl.errors import ConfigError, require_extra
from fnrl.spaces.actions import DiscreteActions, unbounded_from
from fnrl.spaces.masks import INSIDE, WRAPPED, envs_own_space, with_mask
from fnrl.spaces.observations import BESIDE, categories, map_parts
from fnrl.spaces.products import Factor, map_factors
from fnrl.spaces.tasks import Solo
from fnrl.storage.outputs import writing_output

if TYPE_CHECKING:
    import minari

_ORIGIN = "fnrl"  # the entry of the metadata that says what `fnrl record` played


class Episode(NamedTuple):
    """T steps. `observations` has one more, which is the last step's next observation."""

    observations: Tree
    actions: Tree
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray


def _escaped(key: str) -> str:
    """HDF5 would read a slash as a group."""
    return key.replace("/", "%2F")


def _rekeyed(
    space: spaces.Space, value: Tree, find: Callable[[str], str], name: Callable[[str], str]
) -> Tree:
    """Of each Dict in `space`, the entries of `value` under `find(key)`, now under `name(key)`."""
    if isinstance(space, spaces.Dict):
        return {name(key): _rekeyed(part, value[find(key)], find, name) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_rekeyed(part, value[index], find, name) for index, part in enumerate(space.spaces))
    return value


def _escaped_space(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(_escaped(key), _escaped_space(part)) for key, part in space.spaces.items()])
    return spaces.Tuple(map(_escaped_space, space.spaces)) if isinstance(space, spaces.Tuple) else space


def _differences(what: str, theirs: spaces.Space, ours: spaces.Space, bounds: bool) -> Iterator[str]:
    """What would change the arrays' meaning. An observation's bounds and float width do not."""
    if isinstance(theirs, spaces.Dict) and isinstance(ours, spaces.Dict):
        for key, part in ours.spaces.items():
            if _escaped(key) in theirs.spaces:
                yield from _differences(f"{what}[{key!r}]", theirs[_escaped(key)], part, bounds)
            else:
                yield f"{what}[{key!r}] is only in the env"
        # The env may hide a part of what was observed, but every part of an action had its effect.
        extra = theirs.spaces.keys() - map(_escaped, ours.spaces) if bounds else ()
        yield from (f"{what}[{key!r}] is only in the data" for key in extra)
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


def _observations(episode: "minari.EpisodeData", task: Solo, space: spaces.Space) -> Tree:
    """`space` is what the data holds of them."""
    count = len(episode.rewards) + 1
    observations = _rekeyed(space, episode.observations, _escaped, str)
    if space is not task.observations.space:
        if (masks := (episode.infos or {}).get(INSIDE)) is None:
            raise ValueError(
                f"the env has action masks, but the data has no `{INSIDE}` in its infos. "
                "To train without masks, set `env.action_masks=false`."
            )
        assert isinstance(task.observations.space, spaces.Dict)
        observations = with_mask(task.observations.space, observations, np.reshape(masks, (count, -1)) != 0)
    return task.pack(observations, (count,))


def _transitions(episode: "minari.EpisodeData", task: Solo, space: spaces.Space) -> Transition:
    steps = len(episode.rewards)
    observations = _observations(episode, task, space)

    def as_executed(factor: Factor, given: np.ndarray) -> np.ndarray:
        given = np.reshape(given, (steps, *factor.example.shape))
        if isinstance(factor, DiscreteActions):
            inside = np.isin(given, factor.start + np.arange(factor.size))
        else:
            # Noise may have been added after the last clipping, but a range of its own is another space.
            low, high = (each.reshape(factor.example.shape) for each in (factor.low, factor.high))
            inside = ~(abs(given - (low + high) / 2) > high - low + 1e-6)
            given = np.where(inside, np.clip(given, low, high), given)
        if not inside.all():
            raise ValueError(
                f"episode {episode.id} has the action {given[~inside][0]}, outside {factor.space}"
            )
        return given.astype(factor.example.dtype)

    action = map_factors(
        as_executed, task.actions, _rekeyed(task.actions.space, episode.actions, _escaped, str)
    )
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


class Dataset:
    """It is read one episode at a time. `source` is a folder, or the id of a dataset on this machine."""

    def __init__(self, source: str, task: Solo) -> None:
        self._source = source
        self._task = task
        self._dataset = dataset = open_dataset(source)
        has_masks_inside = (
            isinstance(dataset.observation_space, spaces.Dict) and BESIDE in dataset.observation_space.spaces
        )
        self._space = task.observations.space if has_masks_inside else envs_own_space(task.observations)
        with reading(source):
            differences = [
                *_differences("the observation", dataset.observation_space, self._space, bounds=False),
                *_differences("the action", dataset.action_space, task.actions.space, bounds=True),
            ]
            if differences:
                raise ValueError("; ".join(differences))
            facts = dataset.storage.get_episode_metadata(dataset.episode_indices)
            self.lengths = [length for episode in facts if (length := int(episode["total_steps"]))]
            if not self.lengths:
                raise ValueError("it holds no steps")

    def episodes(self) -> Iterator[Transition]:
        with reading(self._source):
            played = (episode for episode in self._dataset.iterate_episodes() if len(episode))
            for episode, length in zip(played, self.lengths, strict=True):
                if len(episode) != length:
                    raise ValueError(
                        f"episode {episode.id} has {len(episode)} steps, and says that it has {length}"
                    )
                yield _transitions(episode, self._task, self._space)

    def check_origin(self, env: EnvConfig, identity: EnvIdentity) -> None:
        """Equal spaces do not make a step in the data a step of this env."""
        metadata = self._dataset.storage.metadata
        origin = metadata.get(_ORIGIN) or {}
        # fnrl's first datasets did not say how long an action lasted.
        unsaid = env.action_repeat if str(metadata.get("description")).startswith("Played by fnrl") else 1
        if (repeat := origin.get("action_repeat", unsaid)) != env.action_repeat:
            raise ConfigError(
                f"each action in `replay.data` lasted {repeat} step(s), but `env.action_repeat` is "
                f"{env.action_repeat}. Set it to {repeat}, or record the data under the same value."
            )
        spec = self._dataset.env_spec
        theirs = origin.get("id") or (spec.id if spec else None)
        other_name = theirs and env.id and _family(theirs) != _family(env.id)
        if env.suite != "dataset" and (
            other_name or not identity.matches(EnvIdentity(trace=origin.get("trace")))
        ):
            raise ConfigError(
                f"`replay.data` was recorded on {theirs if other_name else 'another env'}, whose steps "
                "are not this one's. To learn from it all the same, set `env.trial=false`."
            )


def _family(id: str) -> str:
    """Data is often older than the env's newest version."""
    return re.sub(r".*[:/]|[-_]v\d+$", "", id).lower()


class Checksum:
    """Of the values, so that it survives a copy to another format."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def counting(self, episodes: Iterable[Transition]) -> Iterator[Transition]:
        for episode in episodes:
            for values in jax.tree.leaves(episode):
                self._digest.update(np.ascontiguousarray(values).data)
            yield episode

    def __str__(self) -> str:
        return self._digest.hexdigest()


def write_dataset(
    folder: Path,
    task: Solo,
    episodes: Iterable[Episode],
    description: str,
    origin: Mapping[str, Any] | None = None,
) -> None:
    """The folder takes its name only once it is whole. Images are stored without loss."""
    require_extra("Recording", "minari", *MODULES)
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    if folder.is_file():
        raise ConfigError(f"{folder} already exists. Choose another folder for the dataset.")
    space = envs_own_space(task.observations)
    name = re.sub(r"[^\w-]", "-", folder.resolve().name)
    metadata = {
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "description": description,
        _ORIGIN: dict(origin or {}),
    }
    with writing_output(folder) as partial:
        partial.mkdir()
        stored_spaces = map(_escaped_space, (space, task.actions.space))
        storage = MinariStorage.new(partial / "data", *stored_spaces, jpeg_encoding=False)
        storage.update_metadata(metadata)
        for episode in episodes:
            seen = map_parts(
                lambda part, value: value.astype(part.dtype), task.observations.space, episode.observations
            )
            infos = None if space is task.observations.space else {INSIDE: seen[BESIDE]}
            stored = episode._replace(
                observations=_rekeyed(space, seen.get(WRAPPED, seen) if infos else seen, str, _escaped),
                actions=_rekeyed(task.actions.space, episode.actions, str, _escaped),
            )
            storage.update_episodes([EpisodeBuffer(**stored._asdict(), infos=infos)])
