"""The statistics of Stable-Baselines3's `VecNormalize`, which it saves apart from the model."""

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
from fnrl.spaces.tasks import Solo

_NAME = re.compile(r"vec_?norm(alize)?", re.IGNORECASE)


class Moments(NamedTuple):
    seen: float
    mean: np.ndarray
    variance: np.ndarray  # with VecNormalize's epsilon in it


class Statistics(NamedTuple):
    path: Path
    observations: dict[str | None, Moments]  # by key of a Dict, and empty if they were not normalised
    reward_scale: float | None

    def normalizer(self, task: Solo) -> Normalizer:
        """It goes on from these statistics if the run trains further."""
        columns = []
        for key, part in parts_of(task.observations.space).items():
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


def find_beside(model: Path) -> Path | None:
    """Where scripts, `CheckpointCallback` and the RL Zoo leave the file."""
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
    candidates = named_after_it or in_its_folder or unclaimed
    if len(candidates) > 1:
        names = ", ".join(path.name for path in candidates)
        raise ConfigError(
            f"several VecNormalize files lie beside {model}: {names}. Choose one with `--vec-normalize`."
        )
    return candidates[0] if candidates else None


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
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is not a file that VecNormalize saved: {error!r}") from None
    if wrapper.kind != "VecNormalize":
        raise ConfigError(f"{path} holds a {wrapper.kind}, which may not normalise as VecNormalize does")
    if observations and clip != CLIP:
        raise ConfigError(f"{path}: VecNormalize's `clip_obs` is {clip:g}, but fnrl clips at {CLIP:g}")
    return Statistics(path, observations, reward_scale)
