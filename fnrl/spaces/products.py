"""MultiDiscrete, MultiBinary, Dict and Tuple actions. An agent sees Box and Discrete ones, end to end."""

import itertools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.actions import BoxActions, DiscreteActions, IntegerBoxActions
from fnrl.spaces.observations import map_parts

Factor = BoxActions | DiscreteActions
_MULTI = spaces.MultiDiscrete | spaces.MultiBinary


def _factors_of(part: spaces.Space) -> list[Factor]:
    if isinstance(part, spaces.Box):
        return [IntegerBoxActions(part) if part.low.dtype.kind in "iu" else BoxActions(part)]
    if isinstance(part, spaces.Discrete):
        return [DiscreteActions(part)]
    if isinstance(part, spaces.MultiDiscrete):
        entries = zip(part.nvec.ravel(), part.start.ravel(), strict=True)
        return [DiscreteActions(spaces.Discrete(n, start=start)) for n, start in entries]
    if isinstance(part, spaces.MultiBinary):
        return [DiscreteActions(spaces.Discrete(2)) for _ in range(spaces.flatdim(part))]
    raise ConfigError(
        f"{type(part).__name__} actions are not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, "
        "or a Dict or Tuple of them."
    )


def _parts_of(space: spaces.Space) -> list[spaces.Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return [part for each in inner for part in _parts_of(each)]
    if 0 in (space.shape or ()):
        raise ConfigError(f"the action space has an empty part, {space}")
    return [space]


def pieces(vector: Array, sizes: Sequence[int]) -> list[Array]:
    """The last axis, cut into pieces of these sizes."""
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [vector[..., start:end] for start, end in ends]


class ProductActions:
    """An action keeps the structure of its space. Each entry of a MultiDiscrete is a factor of its own."""

    discrete = False

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.factors = [factor for part in _parts_of(space) for factor in _factors_of(part)]
        if not self.factors:
            raise ConfigError(f"the action space {space} is empty")
        self.sizes = [factor.size for factor in self.factors]
        self.size = sum(self.sizes)
        self.example = self.join([factor.example for factor in self.factors], np)

    def split(self, action: Tree) -> list[Array]:
        """Each factor's action."""
        each: list[Array] = []

        def note(part: spaces.Space, value: Tree) -> None:
            if not isinstance(part, _MULTI):
                each.append(value)
                return
            value = value if hasattr(value, "reshape") else np.asarray(value)
            flat = value.reshape(*value.shape[: value.ndim - len(part.shape)], -1)
            each.extend(flat[..., entry] for entry in range(flat.shape[-1]))

        map_parts(note, self.space, action)
        return each

    def join(self, each: Sequence[Tree], xp: Tree = jnp) -> Tree:
        """The inverse of `split`."""
        waiting = iter(each)

        def gather(part: spaces.Space) -> Tree:
            if not isinstance(part, _MULTI):
                return next(waiting)
            entries = [xp.expand_dims(next(waiting), -1) for _ in range(int(np.prod(part.shape)))]
            joined = xp.concatenate(entries, -1)
            return joined.reshape(joined.shape[:-1] + part.shape)

        return map_parts(gather, self.space)

    def encode(self, action: Tree) -> Array:
        return jnp.concatenate(self._each(lambda factor, own: factor.encode(own), action), -1)

    def decode(self, action: Array) -> Tree:
        pairs = zip(self.factors, pieces(action, self.sizes), strict=True)
        return self.join([factor.decode(own) for factor, own in pairs])

    def clip(self, action: Tree) -> Tree:
        return self.join(self._each(lambda factor, own: factor.clip(own), action))

    def mask_fixed(self, values: Array) -> Array:
        pairs = zip(self.factors, pieces(values, self.sizes), strict=True)
        return jnp.concatenate([factor.mask_fixed(own) for factor, own in pairs], -1)

    def to_env(self, action: Tree) -> Tree:
        joined = self.join(self._each(lambda factor, own: factor.to_env(own), action), np)

        def cast(part: spaces.Space, value: np.ndarray) -> np.ndarray:
            return value.astype(part.dtype) if isinstance(part, _MULTI) else value

        return map_parts(cast, self.space, joined)

    def to_jax_env(self, action: Tree) -> Tree:
        return self.join(self._each(lambda factor, own: factor.to_jax_env(own), action))

    def _each(self, function: Callable[[Factor, Array], Tree], action: Tree) -> list[Tree]:
        return [function(*pair) for pair in zip(self.factors, self.split(action), strict=True)]


Actions = Factor | ProductActions


def actions_of(space: spaces.Space) -> Actions:
    return _factors_of(space)[0] if isinstance(space, spaces.Box | spaces.Discrete) else ProductActions(space)


def factors_of(actions: Actions) -> list[Factor]:
    return actions.factors if isinstance(actions, ProductActions) else [actions]


def map_factors(function: Callable[..., Tree], actions: Actions, *values: Tree) -> Tree:
    """An action in NumPy, from `function(factor, *that factor's part of each of values)`."""
    if not isinstance(actions, ProductActions):
        return function(actions, *values)
    return actions.join(
        [function(*row) for row in zip(actions.factors, *map(actions.split, values), strict=True)], np
    )
