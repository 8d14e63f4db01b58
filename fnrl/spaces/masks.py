"""Action masks. A mask has an entry for each choice of each Discrete factor, and one that is 0 bars it.

It travels as a part of the observation. An env that gives it elsewhere has it put there, under `BESIDE`.
"""

import math
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.observations import BESIDE, Observations, map_parts, split_keys
from fnrl.spaces.products import Actions, Layout, actions_of, blocks_of, factors_of

INSIDE = "action_mask"  # the key under which envs themselves put it, in an observation or in `info`
WRAPPED = "fnrl_observation"  # holds an observation that is no Dict, so that a mask can lie beside it


def choice_counts(actions: Actions) -> list[int]:
    return [factor.size for factor in factors_of(actions) if isinstance(factor, DiscreteActions)]


def mask_key(space: spaces.Space, actions: Actions, frames: int = 1) -> str | None:
    """The key of the observation that holds a mask for these actions, in any shape or part by part."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    choices = sum(choice_counts(actions))
    for key in (BESIDE, INSIDE):
        sizes = (
            jax.tree.leaves(map_parts(lambda part: math.prod(part.shape or ()), parts[key]))
            if key in parts
            else []
        )
        if choices and sum(sizes) == choices * frames and _in_order(parts[key], actions.space):
            return key
    return None


def _in_order(mask: spaces.Space, actions: spaces.Space) -> bool:
    if not isinstance(mask, spaces.Dict):
        return True
    keys = actions.spaces if isinstance(actions, spaces.Dict) else {}
    return list(mask.spaces) == [key for key in keys if key in mask.spaces]


def space_with_mask(space: spaces.Space, actions: Actions) -> spaces.Dict:
    parts = space.spaces if isinstance(space, spaces.Dict) else {WRAPPED: space}
    return spaces.Dict([*parts.items(), (BESIDE, spaces.MultiBinary(sum(choice_counts(actions))))])


def envs_own_space(observations: Observations) -> spaces.Space:
    """Without a mask that the env gives outside its observations."""
    if observations.mask_key != BESIDE:
        return observations.space
    own, _ = split_keys(observations.space, [BESIDE])
    return own.spaces.get(WRAPPED, own)


def with_mask(space: spaces.Dict, observation: Tree, mask: Tree) -> dict[str, Tree]:
    """An observation of the `space_with_mask`, from the env's own."""
    return {**({WRAPPED: observation} if WRAPPED in space.spaces else observation), BESIDE: mask}


def _pieces_of(mask: Tree, space: spaces.Space) -> Iterator[np.ndarray]:
    """In the forms that Gymnasium's `sample(mask=...)` takes, or flat."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        if mask.keys() - space.spaces.keys():
            raise ValueError
        for key, part in space.spaces.items():
            yield from _pieces_of(mask.get(key), part)
    elif (
        isinstance(space, spaces.Tuple)
        and isinstance(mask, tuple | list)
        and len(mask) == len(space)
        and not any(map(np.isscalar, mask))
    ):
        for own, part in zip(mask, space.spaces, strict=True):
            yield from _pieces_of(own, part)
    elif mask is None:
        yield np.ones(0 if isinstance(space, spaces.Box) else sum(choice_counts(actions_of(space))))
    elif (
        isinstance(space, spaces.MultiBinary)
        and np.shape(mask) == space.shape
        and getattr(mask, "dtype", None) == np.int8
    ):
        yield np.stack([mask != 1, mask != 0], -1).ravel()  # 0 and 1 fix an entry, and 2 leaves it free
    elif isinstance(mask, np.ndarray) and mask.dtype != object:
        yield mask.ravel()
    else:
        yield from (np.ravel(each) for each in mask)


def flat_mask(mask: Tree, actions: Actions) -> np.ndarray:
    """From one array, or from one for each part."""
    try:
        flat = np.concatenate(list(_pieces_of(mask, actions.space))).astype(float) != 0
    except (TypeError, ValueError):
        flat = np.zeros(0, bool)
    if len(flat) != (choices := sum(choice_counts(actions))):
        raise ConfigError(
            f"an action mask for {actions.space} should have {choices} entries, but is {repr(mask)[:80]}. "
            "To train without masks, set `env.action_masks=false`."
        )
    return flat


def _by_block(mask: Tree, actions: Actions) -> list[Tree]:
    """`[..., factors, choices]` flags, for each block of Discrete factors."""
    blocks = [block for block in blocks_of(actions) if block.factor.discrete]
    return Layout(blocks, [(block.factor.size,) for block in blocks]).split(mask != 0)


def allows_nothing(mask: Tree, actions: Actions) -> Tree:
    """Whether some factor is left with no choice. It takes NumPy or JAX arrays."""
    no_choice: Tree = False
    for own in _by_block(mask, actions):
        no_choice = no_choice | ~own.any(-1).all(-1)
    return no_choice


def _allowed_choices(mask: Array, actions: Actions) -> list[Array]:
    """A factor with no choice left allows all. That is an absent agent's, or one's after its episode."""
    counts = [own.astype(float_dtype()) for own in _by_block(mask, actions)]
    return [(own > 0) | (own.sum(-1, keepdims=True) == 0) for own in counts]


def allowed_entries(mask: Array, actions: Actions) -> Array:
    """For each entry of an encoded action, whether it may be chosen."""
    blocks = blocks_of(actions)
    of_boxes = [
        jnp.ones((*mask.shape[:-1], len(members), factor.size), bool)
        for factor, members in blocks
        if not factor.discrete
    ]
    layout = Layout(blocks, [(block.factor.size,) for block in blocks])
    return layout.join([*of_boxes, *_allowed_choices(mask, actions)])


def uniform_entropy(mask: Array, actions: Actions) -> Array:
    """That of choosing evenly among the allowed choices, for each row."""
    counts = [own.sum(-1, dtype=float_dtype()) for own in _allowed_choices(mask, actions)]
    return jnp.log(jnp.concatenate(counts, -1)).sum(-1)
