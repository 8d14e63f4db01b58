"""Action masks. A mask has an entry for each choice of each Discrete factor, and one that is 0 bars it.

It travels as a part of the observation. An env that gives it elsewhere has it put there, under `BESIDE`.
"""

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.spaces.actions import DiscreteActions
from fnrl.spaces.observations import BESIDE
from fnrl.spaces.products import Actions, factors_of, pieces

INSIDE = "action_mask"  # the key under which envs themselves put it, in an observation or in `info`
WRAPPED = "fnrl_observation"  # holds an observation that is no Dict, so that a mask can lie beside it


def choice_counts(actions: Actions) -> list[int]:
    return [factor.size for factor in factors_of(actions) if isinstance(factor, DiscreteActions)]


def mask_key(space: spaces.Space, actions: Actions, stacked: bool = False) -> str | None:
    """The key of the observation that holds a mask for these actions."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    choices = sum(choice_counts(actions))
    for key in (BESIDE, INSIDE):
        shape = (parts[key].shape or ()) if key in parts else ()
        if choices and len(shape) == 1 + stacked and shape[-1] == choices:
            return key
    return None


def space_with_mask(space: spaces.Space, actions: Actions) -> spaces.Dict:
    parts = space.spaces if isinstance(space, spaces.Dict) else {WRAPPED: space}
    return spaces.Dict([*parts.items(), (BESIDE, spaces.MultiBinary(sum(choice_counts(actions))))])


def with_mask(space: spaces.Dict, observation: Tree, mask: Tree) -> dict[str, Tree]:
    """An observation of the `space_with_mask`, from the env's own."""
    return {**({WRAPPED: observation} if WRAPPED in space.spaces else observation), BESIDE: mask}


def flat_mask(mask: Tree, actions: Actions) -> np.ndarray:
    """From one array, or from one for each factor."""
    try:
        flat = np.concatenate([np.ravel(each) for each in mask]).astype(float) != 0
    except (TypeError, ValueError):
        flat = np.zeros(0, bool)
    if len(flat) != (choices := sum(choice_counts(actions))):
        raise ConfigError(
            f"an action mask for {actions.space} should have {choices} entries, but is {repr(mask)[:80]}. "
            "To train without masks, set `env.action_masks=false`."
        )
    return flat


def bars_everything(mask: Tree, actions: Actions) -> Tree:
    """Whether some factor is left with no choice. It takes NumPy or JAX arrays."""
    barred: Tree = False
    for own in pieces(mask, choice_counts(actions)):
        barred = barred | ~(own != 0).any(-1)
    return barred


def allowed_entries(mask: Array, actions: Actions) -> Array:
    """For each entry of an encoded action, whether it may be chosen.

    A factor with no choice left allows all. That is an absent agent's, or one's after its episode's end.
    """
    waiting = iter(pieces(mask, choice_counts(actions)))
    allowed = []
    for factor in factors_of(actions):
        if isinstance(factor, DiscreteActions):
            own = next(waiting)
            allowed.append((own > 0) | (own.sum(-1, keepdims=True) == 0))
        else:
            allowed.append(jnp.ones((*mask.shape[:-1], factor.size), bool))
    return jnp.concatenate(allowed, -1)


def uniform_entropy(mask: Array, actions: Actions) -> Array:
    """That of choosing evenly among the allowed choices, for each row."""
    sizes = [factor.size for factor in factors_of(actions)]
    each = zip(factors_of(actions), pieces(allowed_entries(mask, actions), sizes), strict=True)
    counts = [own.sum(-1, dtype=float_dtype()) for factor, own in each if factor.discrete]
    return jnp.log(jnp.stack(counts)).sum(0)
