"""Observation spaces: what is accepted, how it is stored, and how networks see it."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Features, Tree, float_dtype
from fnrl.errors import ConfigError

BESIDE = (
    "fnrl_action_mask"  # the key of a mask that the env gave outside its observation; no network reads it
)
_SMALLEST_IMAGE = 8
_MOST_GRID_CHANNELS = 32
_SMALLEST_GREY_GRID = 32  # a smaller matrix is more often a table of features
_MOST_CATEGORIES = 100_000


def map_parts(function: Callable[..., Tree], space: spaces.Space, *values: Tree) -> Tree:
    """Call `function(part, *values)` on each array of a nested space, in the space's own order.

    A part with no entries gives `None`, so that no empty array reaches replay, a checkpoint or an export.
    """
    if isinstance(space, spaces.Dict):
        return {k: map_parts(function, s, *(v[k] for v in values)) for k, s in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_parts(function, s, *(v[i] for v in values)) for i, s in enumerate(space.spaces))
    return None if 0 in (space.shape or ()) else function(space, *values)


def categories(part: spaces.Space) -> tuple[np.ndarray, np.ndarray] | None:
    """The first value and the number of values of each entry that is encoded one-hot."""
    if isinstance(part, spaces.Discrete):
        return np.array([part.start], np.int64), np.array([part.n], np.int64)
    if isinstance(part, spaces.MultiDiscrete):
        return part.start.ravel().astype(np.int64), part.nvec.ravel().astype(np.int64)
    return None


def image_layout(part: spaces.Space) -> str | None:
    """The axes of a uint8 Box that is large enough to be an image: s is a stack of frames."""
    return layout_of_shape(part.shape) if isinstance(part, spaces.Box) and part.dtype == np.uint8 else None


def grid_layout(part: spaces.Space) -> str | None:
    """The same for floats or booleans, such as MinAtar's, which have to look more like an image to count."""
    is_grid = isinstance(part, spaces.MultiBinary) or (
        isinstance(part, spaces.Box) and part.low.dtype.kind in "fb"
    )
    layout = layout_of_shape(shape := part.shape or ()) if is_grid else None
    if layout == "hw":
        return layout if min(shape) >= _SMALLEST_GREY_GRID else None
    return layout if layout and shape[layout.index("c")] <= _MOST_GRID_CHANNELS else None


def _largest_value(part: spaces.Space) -> float:
    """By which an image is divided. It is 1 if the image has no bounds."""
    bound = np.abs([part.low, part.high], dtype=float).max() if isinstance(part, spaces.Box) else 1.0
    return max(float(bound), 1.0) if bound < 1e6 else 1.0


def layout_of_shape(shape: tuple[int, ...]) -> str | None:
    """`image_layout` by the shape alone."""
    if len(shape) not in (2, 3, 4):
        return None
    channels_first = len(shape) > 2 and shape[-3] < shape[-1] and shape[-3] != shape[-2]
    layout = "hw" if len(shape) == 2 else "s" * (len(shape) - 3) + ("chw" if channels_first else "hwc")
    return layout if min(shape[layout.index(side)] for side in "hw") >= _SMALLEST_IMAGE else None


def _check(space: spaces.Space) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        if isinstance(space, spaces.Dict) and not all(isinstance(key, str) for key in space.spaces):
            raise ConfigError(f"the observation space {space} has a key that is not text")
        for part in space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces:
            _check(part)
    elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ConfigError(
            f"{type(space).__name__} observations are not supported. Use Box, Discrete, MultiDiscrete, "
            "MultiBinary, or a Dict or Tuple of them."
        )
    elif 0 in (space.shape or ()):
        return
    elif (found := categories(space)) and (found[1].sum() > _MOST_CATEGORIES or abs(found[0]).max() > 2**30):
        raise ConfigError(f"the observation space {space} is too large to encode one-hot")


def map_space(change: Callable[[spaces.Space], spaces.Space], space: spaces.Space) -> spaces.Space:
    """`space`, with each part that is no Dict or Tuple changed."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_space(change, part)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([map_space(change, part) for part in space.spaces])
    return change(space)


def split_keys(space: spaces.Space, critic_only: Sequence[str]) -> tuple[spaces.Dict, spaces.Dict]:
    """A Dict without the keys of `env.critic_only`, and one with only those."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    for key in critic_only:
        if key not in parts:
            offered = f"its keys are {', '.join(parts)}" if parts else f"it is {space}, and not a Dict"
            raise ConfigError(f"`env.critic_only` names `{key}`, which the observation lacks: {offered}")
    seen = spaces.Dict([(key, part) for key, part in parts.items() if key not in critic_only])
    return seen, spaces.Dict([(key, part) for key, part in parts.items() if key in critic_only])


def _stored_dtype(part: spaces.Space) -> np.dtype:
    if categories(part):
        return np.dtype(np.int32)
    dtype = np.dtype(part.dtype)
    return float_dtype() if dtype.itemsize >= 8 else dtype


def same_entries(shape: tuple[int, ...], part: spaces.Space, wanted: tuple[int, ...]) -> bool:
    """Whether a reshape is harmless: only axes of length 1 differ, or one side is flat and no image."""
    long_axes = [tuple(side for side in each if side != 1) for each in (shape, wanted)]
    if long_axes[0] == long_axes[1]:
        return True
    one_is_flat = min(map(len, long_axes)) == 1
    return one_is_flat and math.prod(shape) == math.prod(wanted) and not image_layout(part)


class Observations:
    """Turns one space's observations into stored arrays, and those into network features."""

    def __init__(
        self, space: spaces.Space, mask_key: str | None = None, stacked: bool = False, grids: bool = False
    ) -> None:
        """`mask_key` names the part that is an action mask. A `stacked` space has an axis of frames.

        With `grids`, those count as images too.
        """
        _check(space)
        self.space = space
        self.mask_key = mask_key
        self._stacked, self._grids = stacked, grids
        has_mask_beside = isinstance(space, spaces.Dict) and BESIDE in space.spaces
        self._shown = split_keys(space, [BESIDE])[0] if has_mask_beside else space
        self.example = map_parts(lambda part: np.zeros(part.shape, _stored_dtype(part)), space)
        self.parts: list[spaces.Space] = []
        map_parts(self.parts.append, self._shown)
        if not self.parts:
            raise ConfigError(f"the observation space {space} is empty")
        self.image_count = sum(self.layout_of(part) is not None for part in self.parts)
        flags = [
            np.full(spaces.flatdim(part), isinstance(part, spaces.Box))
            for part in self.parts
            if not self.layout_of(part)
        ]
        # True for the entries of the feature vector that the normaliser may rescale.
        self.continuous = np.concatenate([np.zeros(0, bool), *flags])

    def layout_of(self, part: spaces.Space) -> str | None:
        """Its axes, if networks see it as an image. A stack of tables is none."""
        if self._stacked and len(part.shape or ()) == 3 and min((part.shape or ())[1:]) < _SMALLEST_GREY_GRID:
            return image_layout(part)
        return image_layout(part) or (grid_layout(part) if self._grids else None)

    def seeing_grids(self) -> "Observations":
        return Observations(self.space, self.mask_key, self._stacked, grids=True)

    def cast(self, raw: Tree, batch: tuple[int, ...] = ()) -> Tree:
        """A copy of `raw` in the stored dtypes. Envs may overwrite the arrays that they return."""

        def copy(part: spaces.Space, example: np.ndarray, value: Tree) -> np.ndarray:
            if value is None:
                raise ValueError("got None")
            array = np.array(value, example.dtype)
            if (
                array.dtype.kind != "f"
                and getattr(value, "dtype", None) != array.dtype
                and (array != value).any()
            ):
                raise ValueError(f"got values that {part.dtype} cannot hold")
            if array.shape == batch + example.shape:
                return array
            has_batch = array.shape[: len(batch)] == batch
            if has_batch and same_entries(array.shape[len(batch) :], part, example.shape):
                return array.reshape(batch + example.shape)
            raise ValueError(f"got shape {array.shape} in place of {batch + example.shape}")

        try:
            return map_parts(copy, self.space, self.example, raw)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            reason = f"no entry {error}" if isinstance(error, KeyError) else error
            raise ConfigError(f"an observation does not fit the space {self.space}: {reason}") from None

    def features(self, observation: Tree) -> Features:
        dtype = float_dtype()
        vectors: list[Array] = []
        images: list[Array] = []

        def encode(part: spaces.Space, value: Tree) -> None:
            value = jnp.asarray(value)
            shape = part.shape or ()
            batch = value.shape[: max(value.ndim - len(shape), 0)]
            if value.shape != batch + shape:
                raise ConfigError(f"an observation of shape {value.shape} does not fit the space {part}")
            flat = value.reshape(*batch, -1)
            if layout := self.layout_of(part):
                if image_layout(part) and jnp.issubdtype(value.dtype, jnp.floating):
                    raise ConfigError(f"an image for {part} should be uint8, but is {value.dtype}")
                largest = _largest_value(part)
                is_bytes = image_layout(part) and largest == 255  # which an encoder scales as it reads them
                image = value.astype(np.uint8) if is_bytes else value.astype(dtype) / largest
                sides = [len(batch) + layout.index(side) for side in "hw"]
                image = jnp.moveaxis(image, sides, (len(batch), len(batch) + 1))
                images.append(image.reshape(*image.shape[: len(batch) + 2], -1))
                vectors.append(jnp.zeros((*batch, 0), dtype))
            elif found := categories(part):
                entry = np.repeat(np.arange(len(found[1])), found[1])
                wanted = np.concatenate([start + np.arange(n) for start, n in zip(*found, strict=True)])
                vectors.append((flat[..., entry] == wanted).astype(dtype))
            else:
                vectors.append(flat.astype(dtype))

        map_parts(encode, self._shown, observation)
        mask = None if self.mask_key is None else (self.mask_of(observation).astype(dtype) != 0).astype(dtype)
        return Features(jnp.concatenate(vectors, -1), tuple(images), mask)

    def mask_of(self, observation: Tree) -> Tree:
        """`[..., choices]`. Of a stack of masks, the newest."""
        assert isinstance(self.space, spaces.Dict) and self.mask_key
        pieces: list[Tree] = []

        def flatten(part: spaces.Space, value: Tree) -> None:
            value = value if hasattr(value, "shape") else np.asarray(value)
            flat = value.reshape(*value.shape[: value.ndim - len(part.shape or ()) + self._stacked], -1)
            pieces.append(flat[..., -1, :] if self._stacked else flat)

        map_parts(flatten, self.space[self.mask_key], observation[self.mask_key])
        xp = np if all(isinstance(piece, np.ndarray) for piece in pieces) else jnp
        return pieces[0] if len(pieces) == 1 else xp.concatenate(pieces, -1)

    def feature_shapes(self) -> Features:
        return jax.eval_shape(self.features, self.example)
