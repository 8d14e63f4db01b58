"""The statistics of Stable-Baselines3's `VecNormalize`, which it saves apart from the model."""

import logging
import math
import pickle
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fnrl.core.normalizer import CLIP, EPSILON, Normalizer
from fnrl.errors import ConfigError
from fnrl.interop.pickles import as_array, read_pickle
from fnrl.interop.sb3_spaces import parts_of
from fnrl.spaces.masks import envs_own_space
from fnrl.spaces.tasks import Solo

_NAME = re.compile(r"vec_?norm(alize)?", re.IGNORECASE)
_FITS = 0.1  # in standard deviations. Statistics go on moving a little after a model is saved
_WAYS_OUT = (
    "Name the right file with `--vec-normalize FILE`. If its observations were raw, `--vec-normalize none` "
    "says so."
)

log = logging.getLogger("fnrl")
Observation = dict[str | None, np.ndarray]  # by key of a Dict


class LastSeen(NamedTuple):
    """The last observation in a model's zip. Both are empty if the model never trained.

    seen            As the model got it.
    raw             Under a VecNormalize, the same one as the env gave it, and otherwise the one before it.
                    An on-policy model does not keep this up to date, so there it is empty.
    was_normalized  Whether the zip proves it.
    """

    seen: Observation
    raw: Observation
    was_normalized: bool


def as_observation(value: Any) -> Observation:
    parts = value if isinstance(value, dict) else {None: value}
    return {key: as_array(part) for key, part in parts.items() if part is not None}


def _distance(first: Observation, second: Observation) -> float:
    if not first or {key: part.shape for key, part in first.items()} != {
        key: part.shape for key, part in second.items()
    }:
        return math.inf
    gaps = np.concatenate([np.ravel(first[key].astype(float) - second[key]) for key in first])
    return float(np.sqrt(np.mean(gaps**2)))


class Moments(NamedTuple):
    seen: float
    mean: np.ndarray
    variance: np.ndarray  # with VecNormalize's epsilon in it


class Statistics(NamedTuple):
    path: Path
    observations: dict[str | None, Moments]  # by key of a Dict, and empty if they were not normalised
    reward_scale: float | None
    last_raw: Observation

    def error(self, raw: Observation, seen: Observation) -> float:
        """How far these statistics are from turning `raw` into `seen`."""
        normalized = dict(raw)
        for key, (_, mean, variance) in self.observations.items():
            if key not in raw or raw[key].shape[1:] != mean.shape:
                return math.inf
            normalized[key] = np.clip((raw[key] - mean) / np.sqrt(variance), -CLIP, CLIP)
        return _distance(normalized, seen)

    def normalizer(self, task: Solo) -> Normalizer:
        """It goes on from these statistics if the run trains further."""
        columns = []
        for key, part in parts_of(envs_own_space(task.observations)).items():
            width = spaces.flatdim(part)
            count, mean, variance = self.observations.get(key, Moments(2, np.zeros(width), np.ones(width)))
            if isinstance(part, spaces.Box) and key not in self.observations:
                raise ConfigError(
                    f"{self.path}: VecNormalize's `norm_obs_keys` leave out `{key}`, "
                    "but fnrl normalises every Box"
                )
            if mean.size != width:
                raise ConfigError(
                    f"{self.path} holds VecNormalize statistics of shape {mean.shape}, "
                    f"which do not fit {part}"
                )
            count = max(count, 2)  # below that, fnrl takes the variance for 1
            columns.append([np.full(width, count), mean.ravel(), count * (variance.ravel() - EPSILON)])
        return Normalizer._make(np.stack([row, 0 * row]) for row in np.concatenate(columns, -1))


def _find_beside(model: Path) -> tuple[list[Path], bool]:
    """Where scripts, `CheckpointCallback` and the RL Zoo leave it, and whether its name is the model's."""
    found = sorted(
        path
        for pattern in ("*.pkl", "*/vecnormalize.pkl")
        for path in model.parent.glob(pattern)
        if _NAME.search(path.name)
    )

    def rest_of_name(name: str) -> str:
        return re.sub(r"[\W_]", "", _NAME.sub("", name))

    named_after_it = [path for path in found if rest_of_name(path.stem) == rest_of_name(model.stem)]
    in_its_folder = [path for path in found if path.parent.name == model.stem]
    # A file that is named after another model beside this one is that model's.
    others = {rest_of_name(other.stem) for other in model.parent.glob("*.zip")}
    unclaimed = [
        path for path in found if path.parent == model.parent and rest_of_name(path.stem) not in others
    ]
    return named_after_it or in_its_folder or unclaimed, bool(named_after_it or in_its_folder)


def statistics_beside(model: Path, last: LastSeen) -> Statistics | None:
    """Those of a file beside the model, if they turn its last raw observation into the one that it saw."""
    paths, is_named_after_it = _find_beside(model)
    found = list(map(read_statistics, paths))
    if not last.seen or (is_named_after_it and not last.raw):
        fitting, errors = found, []
    else:
        errors = [each.error(last.raw or each.last_raw, last.seen) for each in found]
        fitting = [
            each
            for each, error in zip(found, errors, strict=True)
            if error <= _FITS * bool(each.observations)
        ]
    names = ", ".join(each.path.name for each in fitting or found)
    if len(fitting) > 1:
        raise ConfigError(
            f"several VecNormalize files lie beside {model}: {names}. Choose one with `--vec-normalize`."
        )
    if fitting:
        log.info("Using the VecNormalize statistics in %s.", fitting[0].path)
        return fitting[0]
    if last.was_normalized or min(errors, default=math.inf) < _distance(last.raw, last.seen) / 2:
        beside = f"its last observation does not confirm {names}" if found else "no such file lies beside it"
        raise ConfigError(f"{model} needs the statistics of a VecNormalize, but {beside}. {_WAYS_OUT}")
    log.warning(
        "The model is taken to act on raw observations, because %s. If it was trained under a VecNormalize, "
        "name that file with `--vec-normalize`.",
        f"its last observation does not fit {names}" if found else "no VecNormalize file lies beside it",
    )
    return None


def read_statistics(path: Path) -> Statistics:
    try:
        wrapper = read_pickle(path.read_bytes())
        state: dict[str, Any] = wrapper.state
        epsilon = float(as_array(state["epsilon"]))

        def moments(running: Any) -> Moments:
            count, mean, variance = (as_array(running.state[name]) for name in ("count", "mean", "var"))
            return Moments(float(count), mean, variance + epsilon)

        each = state["obs_rms"] if state["norm_obs"] else {}
        observations = {
            key: moments(own) for key, own in (each if isinstance(each, dict) else {None: each}).items()
        }
        reward_scale = 1 / math.sqrt(moments(state["ret_rms"]).variance) if state["norm_reward"] else None
        clip = float(as_array(state["clip_obs"]))
        last_raw = as_observation(state.get("old_obs"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is not a file that VecNormalize saved: {error!r}") from None
    if wrapper.kind != "VecNormalize":
        raise ConfigError(f"{path} holds a {wrapper.kind}, which may not normalise as VecNormalize does")
    if observations and clip != CLIP:
        raise ConfigError(f"{path}: VecNormalize's `clip_obs` is {clip:g}, but fnrl clips at {CLIP:g}")
    return Statistics(path, observations, reward_scale, last_raw)
