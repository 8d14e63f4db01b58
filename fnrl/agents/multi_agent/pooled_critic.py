"""`agent.critic_input=pooled`: a central critic for a large team of equal agents.

    Q_i = Q(o_i, a_i, mean over the other agents j that are present of relu(phi(o_j, a_j)))

It is invariant to the order of the others, as in PIC (Liu et al., 2020), and no parameter grows with their
number. Each agent is embedded once, so an update's cost is linear in the team's size. Twin critics share phi.

The agents share one set of networks, so a batch's rows are `[B * n]`, with a sample's agents side by side.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.core.trees import take
from fnrl.core.types import Array, Features, Key, Tree
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.networks.network import Network

_POOL = "pool"
EMBEDDING_SIZE = 64


class PooledInputs(NamedTuple):
    """Each row is one agent's own."""

    stored: NetworkInputs
    action: Array  # what the others see of it: from replay, or from its actor
    next_action: Array
    present: Array
    next_present: Array


def pooled(
    critic: Network,
    config: NetworkConfig,
    shapes: Features,
    action_size: int,
    agents: int,
    lists_actions: bool,
) -> Network:
    """`critic` takes its own action and then the others' summary, where other critics take an action."""
    settings = NetworkConfig(
        hidden=(EMBEDDING_SIZE,),
        **config.model_dump(include={"activation", "compute_dtype", "matmul_precision"}),
    )
    phi = make_network(settings, "critic", Step(shapes), EMBEDDING_SIZE, action_size=action_size)

    def init(key: Key) -> Tree:
        # It gets a leading axis of one, since every array of the critics has theirs.
        critic_key, phi_key = jax.random.split(key)
        return critic.init(critic_key) | {_POOL: take(phi.init(phi_key), None)}

    def summary(params: Tree, steps: Step, action: Array, present: Array) -> Array:
        embedding = jax.nn.relu(phi.now(take(params[_POOL], 0), NetworkInputs(steps, steps), action))
        counted = present.reshape(-1, agents, 1).astype(embedding.dtype)
        own = counted * embedding.reshape(-1, agents, EMBEDDING_SIZE)
        others = jnp.maximum(counted.sum(1, keepdims=True) - counted, 1)
        return ((own.sum(1, keepdims=True) - own) / others).reshape(embedding.shape)

    def beside(own: Array | None, others: Array) -> Array:
        if own is None or lists_actions:
            own = jnp.zeros((len(others), action_size), others.dtype)
        return jnp.concatenate([own, others], -1)

    def members(params: Tree) -> Tree:
        return {name: part for name, part in params.items() if name != _POOL}

    def stored(params: Tree, inputs: PooledInputs) -> NetworkInputs:
        assert inputs.stored.action is not None
        others = summary(params, inputs.stored.steps, inputs.stored.action, inputs.present)
        return inputs.stored._replace(action=beside(inputs.stored.action, others))

    def at_next(params: Tree, inputs: PooledInputs, action: Array | None) -> Array:
        return beside(
            action, summary(params, inputs.stored.next_steps, inputs.next_action, inputs.next_present)
        )

    def train(params: Tree, inputs: PooledInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        return critic.train(members(params), stored(params, inputs), mask, key)

    def now(params: Tree, inputs: PooledInputs, action: Array | None = None, key: Key | None = None) -> Array:
        others = summary(params, inputs.stored.steps, inputs.action, inputs.present)
        return critic.now(members(params), inputs.stored, beside(action, others), key)

    def following(
        params: Tree, inputs: PooledInputs, action: Array | None = None, key: Key | None = None
    ) -> Array:
        return critic.next(members(params), inputs.stored, at_next(params, inputs, action), key)

    def both(
        params: Tree, inputs: PooledInputs, action: Array | None, mask: Array | None
    ) -> tuple[Array, Array, Tree]:
        assert critic.joint is not None
        return critic.joint(members(params), stored(params, inputs), at_next(params, inputs, action), mask)

    return critic._replace(
        init=init, train=train, now=now, next=following, joint=both if critic.joint else None
    )
