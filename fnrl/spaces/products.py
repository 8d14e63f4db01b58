"""MultiDiscrete, MultiBinary, Dict and Tuple actions. An agent sees Box and Discrete ones, end to end."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.actions import BoxActions, DiscreteActions, IntegerBoxActions
from fnrl.spaces.observations import map_parts
from fnrl.spaces.stored import describe_space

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


class Block(NamedTuple):
    """Equal factors. They are computed together along an axis of their own, so 100 cost one program."""

    factor: Factor
    members: list[int]  # their places among all factors


def _pick(vector: Array, places: np.ndarray) -> Array:
    """`vector[..., places]`, as a slice where that is one."""
    first = places.flat[0]
    if np.array_equal(places.ravel(), first + np.arange(places.size)):
        return vector[..., first : first + places.size].reshape(*vector.shape[:-1], *places.shape)
    return vector[..., places]


class Layout:
    """Between a vector in which factors stand end to end, and a `[..., members, *shape]` array a block."""

    def __init__(self, blocks: Sequence[Block], shapes: Sequence[tuple[int, ...]]) -> None:
        shape_of = {
            member: own for block, own in zip(blocks, shapes, strict=True) for member in block.members
        }
        places = {}
        self.size = 0
        for member, shape in sorted(shape_of.items()):
            places[member] = self.size + np.arange(math.prod(shape)).reshape(shape)
            self.size += math.prod(shape)
        self._places = [np.stack([places[member] for member in block.members]) for block in blocks]

    def split(self, vector: Array) -> list[Array]:
        return [_pick(vector, places) for places in self._places]

    def join(self, stacks: Sequence[Array]) -> Array:
        flat = [
            stack.reshape(*stack.shape[: stack.ndim - places.ndim], places.size)
            for stack, places in zip(stacks, self._places, strict=True)
        ]
        order = np.argsort(np.concatenate([places.ravel() for places in self._places]))
        return _pick(jnp.concatenate(flat, -1), order)


class ProductActions:
    """An action keeps the structure of its space. Each entry of a MultiDiscrete is a factor of its own."""

    discrete = False

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self._parts = [(part, _factors_of(part)) for part in _parts_of(space)]
        self.factors = [factor for _, factors in self._parts for factor in factors]
        if not self.factors:
            raise ConfigError(f"the action space {space} is empty")
        alike: dict[str, Block] = {}
        for place, factor in enumerate(self.factors):
            alike.setdefault(str(describe_space(factor.space)), Block(factor, [])).members.append(place)
        self.blocks = sorted(alike.values(), key=lambda block: block.factor.discrete)
        self.encoded = Layout(self.blocks, [(block.factor.size,) for block in self.blocks])
        self.size = self.encoded.size
        self.example = self.join([factor.example for factor in self.factors])

    def split(self, action: Tree) -> list[np.ndarray]:
        """Each factor's action, in NumPy."""
        each: list[np.ndarray] = []
        for (part, _), value in zip(self._parts, self._leaves(action), strict=True):
            each += (
                list(np.moveaxis(_flat(part, np.asarray(value)), -1, 0))
                if isinstance(part, _MULTI)
                else [value]
            )
        return each

    def join(self, each: Sequence[Tree]) -> Tree:
        """The inverse of `split`."""
        waiting = iter(each)

        def gather(part: spaces.Space) -> Tree:
            if not isinstance(part, _MULTI):
                return next(waiting)
            joined = np.stack([next(waiting) for _ in range(math.prod(part.shape))], -1)
            return joined.reshape(joined.shape[:-1] + part.shape)

        return map_parts(gather, self.space)

    def stack(self, action: Tree) -> list[Array]:
        """For each block, its factors' actions."""
        leaves = list(zip(self._parts, self._leaves(action), strict=True))
        stacks = []
        for discrete, layout in self._layouts():
            flat = [
                _flat(part, jnp.asarray(value))
                for (part, own), value in leaves
                if own[0].discrete == discrete
            ]
            stacks += layout.split(jnp.concatenate(flat, -1))
        return stacks

    def unstack(self, stacks: Sequence[Array]) -> Tree:
        """The inverse of `stack`."""
        waiting = {}
        for discrete, layout in self._layouts():
            own = [
                stack
                for stack, block in zip(stacks, self.blocks, strict=True)
                if block.factor.discrete == discrete
            ]
            shapes = [part.shape or () for part, factors in self._parts if factors[0].discrete == discrete]
            waiting[discrete] = iter(pieces(layout.join(own), list(map(math.prod, shapes))))

        def take_next(part: spaces.Space) -> Array:
            flat = next(waiting[not isinstance(part, spaces.Box)])
            return flat.reshape(flat.shape[:-1] + (part.shape or ()))

        return map_parts(take_next, self.space)

    def encode(self, action: Tree) -> Array:
        return self.encoded.join(self._each("encode", self.stack(action)))

    def decode(self, action: Array) -> Tree:
        return self.unstack(self._each("decode", self.encoded.split(action)))

    def clip(self, action: Tree) -> Tree:
        return self.unstack(self._each("clip", self.stack(action)))

    def mask_fixed(self, values: Array) -> Array:
        free = np.concatenate([getattr(own, "free", np.ones(own.size, bool)) for own in self.factors])
        return values if free.all() else values * free

    def to_env(self, action: Tree) -> Tree:
        waiting = iter(self._parts)

        def convert(part: spaces.Space, value: Tree) -> np.ndarray:
            _, factors = next(waiting)
            return np.array(value, part.dtype) if isinstance(part, _MULTI) else factors[0].to_env(value)

        return map_parts(convert, self.space, action)

    def to_jax_env(self, action: Tree) -> Tree:
        waiting = iter(self._parts)
        return map_parts(lambda _, value: next(waiting)[1][0].to_jax_env(value), self.space, action)

    def _leaves(self, action: Tree) -> list[Tree]:
        leaves: list[Tree] = []
        map_parts(lambda _, value: leaves.append(value), self.space, action)
        return leaves

    def _layouts(self) -> list[tuple[bool, Layout]]:
        """Of the actions of Boxes, and apart from them of choices, which are integers."""
        kinds = {kind: [own for own in self.blocks if own.factor.discrete == kind] for kind in (False, True)}
        return [
            (kind, Layout(blocks, [block.factor.example.shape for block in blocks]))
            for kind, blocks in kinds.items()
            if blocks
        ]

    def _each(self, method: str, stacks: Sequence[Array]) -> list[Array]:
        return [getattr(block.factor, method)(own) for block, own in zip(self.blocks, stacks, strict=True)]


def _flat(part: spaces.Space, value: Tree) -> Tree:
    shape = part.shape or ()
    batch = value.shape[: max(value.ndim - len(shape), 0)]
    if value.shape != batch + shape:
        raise ConfigError(f"an action of shape {value.shape} does not fit the space {part}")
    return value.reshape(*batch, math.prod(shape))


Actions = Factor | ProductActions


def actions_of(space: spaces.Space) -> Actions:
    return _factors_of(space)[0] if isinstance(space, spaces.Box | spaces.Discrete) else ProductActions(space)


def factors_of(actions: Actions) -> list[Factor]:
    return actions.factors if isinstance(actions, ProductActions) else [actions]


def blocks_of(actions: Actions) -> list[Block]:
    return actions.blocks if isinstance(actions, ProductActions) else [Block(actions, [0])]


def map_factors(function: Callable[..., Tree], actions: Actions, *values: Tree) -> Tree:
    """An action in NumPy, from `function(factor, *that factor's part of each of values)`."""
    if not isinstance(actions, ProductActions):
        return function(actions, *values)
    return actions.join(
        [function(*row) for row in zip(actions.factors, *map(actions.split, values), strict=True)]
    )
