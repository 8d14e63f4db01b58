"""What one agent's losses read. It is the same record with memory and in a team."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.windows import NextAction, Returns, Windows
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, Features, Tree
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs, Step, memory_inputs


class Batch(NamedTuple):
    """Every array but the networks' inputs has one entry for each trained row: `[B]`, or `[T, B]`."""

    actor_inputs: NetworkInputs
    critic_inputs: Tree  # the same, or what a team's central critic reads
    observation: Array  # the encoded vector, without images
    next_observation: Array
    action: Array  # the stored action, in normalised units
    executed: Tree  # the same, in the env's units
    reward: Array  # the discounted sum of up to n scaled rewards
    discount: Array  # gamma^n, or 0 where the episode terminated: the papers' gamma * (1 - d)
    terminated: Array
    truncated: Array
    mask: Array | None  # 1 where a row counts, and 0 for padding and absent agents. None if all count
    weight: Array | None  # the mask times the replay's importance weight
    next_action: NextAction | None = None  # in normalised units, for a loss that asks for it
    start: Tree = None  # what the networks' memories bring to a rollout; see rollout_memory.py


def make_batch(windows: Windows, inputs: NetworkInputs, executed: Tree, returns: Returns) -> Batch:
    """A batch whose critic reads what its actor does. `executed` spans the whole window."""
    return Batch(
        actor_inputs=inputs,
        critic_inputs=inputs,
        observation=windows.trained(inputs.steps.features.vector),
        next_observation=inputs.next_steps.features.vector,
        action=windows.trained(inputs.action),
        executed=windows.trained(jax.tree.map(jnp.asarray, executed)),
        **returns._asdict(),
    )


def episode_starts(ended: Array) -> Array:
    """Memory starts from zero on a window's first row, and on each row that follows an end."""
    return jnp.concatenate([jnp.ones_like(ended[:1]), ended[:-1]])


def network_inputs(
    network: NetworkConfig,
    windows: Windows,
    *,
    features: Features,
    next_features: Features,
    action: Array,
    reward: Array,
    ended: Array,
    bootstrap_row: Array | None,
) -> NetworkInputs:
    """`next_features` has an entry for each trained row. The other arrays span the whole window."""
    if not network.recurrent:
        return NetworkInputs(Step(features), Step(next_features), action)
    first = episode_starts(ended)
    remembered = memory_inputs(network, action, reward)
    previous = None if remembered is None else zero_where(jnp.roll(remembered, 1, 0), first)
    next_steps = Step(next_features, windows.at_bootstrap(remembered, bootstrap_row))
    return NetworkInputs(Step(features, previous), next_steps, action, first, bootstrap_row)
