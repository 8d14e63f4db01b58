"""Memory over a rollout, for truncated backpropagation through time (BPTT).

No parameter moves during a rollout, so the memory before its first row gives that before every other. An
update works those out, starts each training sequence from its own, and hands the last on to the next update.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.parts import Parts
from fnrl.algorithms.common.state import AgentState
from fnrl.core.trees import take, zero_where
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.networks.inputs import NetworkInputs


class Remembered(NamedTuple):
    """What one network brings to a rollout's first row, each as `[1, B, ...]`."""

    memory: Tree
    previous: Tree  # the action and the reward, as far as it reads them


def _continued(inputs: NetworkInputs, start: Remembered) -> NetworkInputs:
    def opened_by(first: Tree, rows: Tree) -> Tree:
        return jax.tree.map(lambda one, rest: jnp.concatenate([one, rest[1:]]), first, rows)

    assert inputs.first is not None
    return inputs._replace(
        steps=inputs.steps._replace(previous=opened_by(start.previous, inputs.steps.previous)),
        first=opened_by(jnp.zeros_like(inputs.first[:1]), inputs.first),
        memory=start.memory,
    )


def with_memories(
    parts: Parts, state: AgentState, rollout: Batch
) -> tuple[Batch, dict[str, Remembered] | None]:
    """The rollout, with the memory before each row in its inputs; and what the next one starts from."""
    if not parts.network.recurrent:
        return rollout, None
    ended = rollout.terminated | rollout.truncated
    ended = ended if rollout.mask is None else ended | (rollout.mask == 0)
    inputs = {"actor": rollout.actor_inputs, "critic": rollout.critic_inputs}
    next_start = {}
    for role in [role for role in inputs if getattr(state, role) is not None]:
        own = inputs[role] if rollout.start is None else _continued(inputs[role], rollout.start[role])
        network, params = getattr(parts, role), getattr(state, role)
        before, after = network.features.memories(take(params, 0) if network.is_ensemble else params, own)
        inputs[role] = own._replace(memory=before)
        last = take(Remembered(after, own.next_steps.previous), slice(-1, None))
        next_start[role] = zero_where(last, ended[-1:])
    return rollout._replace(
        actor_inputs=inputs["actor"], critic_inputs=inputs["critic"], start=None
    ), next_start


def sequence_length_of(parts: Parts[Any], steps: int) -> int | None:
    """Of the sequences into which a rollout of `steps` is cut, if the networks are recurrent."""
    if not parts.network.recurrent:
        return None
    wanted = parts.config.sequence_length
    length = min(wanted, steps)
    if steps % length:
        raise ConfigError(
            f"a rollout of {steps} steps does not divide into sequences of `agent.sequence_length`, {wanted}"
        )
    return length
