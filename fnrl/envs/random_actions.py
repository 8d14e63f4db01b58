"""Random actions in NumPy, for trials of an env."""

import numpy as np

from fnrl.core.types import Tree
from fnrl.spaces.actions import BoxActions
from fnrl.spaces.masks import choice_counts
from fnrl.spaces.observations import Observations
from fnrl.spaces.products import Actions, Factor, map_factors, pieces
from fnrl.spaces.tasks import Solo, Task


def _draw(actions: Actions, mask: np.ndarray | None, generator: np.random.Generator) -> Tree:
    masks = iter([] if mask is None else pieces(mask, choice_counts(actions)))  # type: ignore[arg-type]

    def draw(factor: Factor) -> np.ndarray:
        if isinstance(factor, BoxActions):
            return (
                generator.uniform(factor.low, factor.high)
                .reshape(factor.space.shape)
                .astype(factor.example.dtype)
            )
        allowed = np.flatnonzero(next(masks, []))
        choices = allowed if len(allowed) else np.arange(factor.size)
        return np.array(factor.start + choices[generator.integers(len(choices))], np.int32)

    return map_factors(draw, actions)


def _mask(codec: Observations, observation: Tree) -> Tree:
    return None if observation is None or codec.mask_key is None else codec.mask_of(observation)


def random_action(task: Task, generator: np.random.Generator, observation: Tree = None) -> Tree:
    """One that the `observation`'s mask allows."""
    if isinstance(task, Solo):
        return _draw(task.actions, _mask(task.observations, observation), generator)
    masks: dict[object, Tree] = {}
    for index, group in enumerate(task.groups):
        stacked = _mask(group.observations, None if observation is None else observation.agents[index])
        masks |= {} if stacked is None else dict(zip(group.names, stacked, strict=True))
    return task.stack(lambda group, name: _draw(group.actions, masks.get(name), generator))
