"""What a compiled step can find wrong. It notes a number, and the host says what that means."""

import jax.numpy as jnp
import numpy as np

from fnrl.core.types import Array, Tree
from fnrl.envs.jax.adapter import unfit_observation
from fnrl.spaces.masks import allows_nothing
from fnrl.spaces.tasks import Solo, Task

FAULTS = (None, "the env's observation", "the env's reward", "the update's losses or gradients", "the action")
OBSERVATION_FAULT, REWARD_FAULT, UPDATE_FAULT, ACTION_FAULT = range(1, len(FAULTS))
UNFIT_FAULT = -1
MASK_FAULT = len(FAULTS)  # plus the agent's index: its mask allowed no action


def noted(fault: Array, iteration: Array, source: Array | int, happened: Array) -> Array:
    """`fault` is each shard's first, as its iteration and source, or zeros. A shard keeps its first."""
    new = jnp.stack(jnp.broadcast_arrays(iteration, jnp.asarray(source, jnp.int32)), -1)
    return jnp.where(((fault[..., 1] == 0) & happened)[..., None], new, fault)


def first_fault(fault: np.ndarray) -> tuple[int, int]:
    """Of all shards. What one shard's env breaks, every other finds in the update that follows."""
    found = [(iteration, source) for iteration, source in fault.reshape(-1, 2).tolist() if source]
    return min(found, key=lambda each: (each[0], each[1] == UPDATE_FAULT), default=(0, 0))


def without_a_choice(task: Task, observation: Tree, valid: Array | None) -> Array:
    """`[envs, agents]`: who has to act, but has a mask that allows no action."""
    if isinstance(task, Solo):
        no_choice = allows_nothing(task.observations.mask_of(observation), task.actions)
        return (no_choice if valid is None else no_choice & valid)[:, None]
    each = [
        allows_nothing(group.observations.mask_of(seen), group.actions)
        if group.observations.mask_key
        else jnp.zeros((len(observation.present), len(group.names)), bool)
        for group, seen in zip(task.groups, observation.agents, strict=True)
    ]
    return jnp.concatenate(each, -1) & observation.present


def describe_fault(source: int, task: Task) -> str:
    if source == UNFIT_FAULT:
        return unfit_observation(task)
    if source < MASK_FAULT:
        return f"NaN or infinity in {FAULTS[source]}"
    whose = f"agent `{task.names[source - MASK_FAULT]}`" if task.names else "the agent"
    return f"the action mask of {whose} allows no action"
