"""`agent.critic_input=pooled`: a central critic for a large team of equal agents.

    Q_i = Q(o_i, a_i, mean over the other agents j that are present of relu(phi(o_j, a_j)))

It is invariant to the order of the others, as in PIC (Liu et al., 2020), and no parameter grows with their
number. Each agent is embedded once, so an update's cost is linear in the team's size. Twin critics share phi.

The agents share one set of networks, so a batch's rows are `[B * n]`, with a sample's agents side by side.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.multi_agent.batches import TeamBatch
from fnrl.agents.multi_agent.groups import GroupAlgorithm
from fnrl.algorithms.common.parts import Algorithm, InputShapes, MakeAlgorithm
from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.networks.network import Params, View
from fnrl.spaces.tasks import Group, Team

_POOL = "pool"
EMBEDDING_SIZE = 64


class PooledInputs(NamedTuple):
    """Each row is one agent's own."""

    stored: NetworkInputs
    action: Array  # what the others see of it: from replay, or from its actor
    next_action: Array
    present: Array
    next_present: Array


class PooledCritic(NamedTuple):
    """The critic takes its own action and then the others' summary, where other critics take an action."""

    task: Team
    shared: bool

    def algorithm(self, group: Group, make_algorithm: MakeAlgorithm) -> Algorithm:
        shapes, size = group.observations.feature_shapes(), group.actions.size
        algorithm = make_algorithm(group.actions, InputShapes(shapes, shapes, size + EMBEDDING_SIZE))
        parts = algorithm.parts
        needs = {
            "agents whose spaces are all equal": len(self.task.groups) == 1,
            "`agent.share_parameters=true`": self.shared,
            "`network.memory=none`": not parts.network.recurrent,
        }
        if unmet := [need for need, met in needs.items() if not met]:
            raise ConfigError(f"`agent.critic_input=pooled` needs {' and '.join(unmet)}")
        settings = parts.network.model_dump(include={"activation", "compute_dtype", "matmul_precision"})
        phi = make_network(
            NetworkConfig(hidden=(EMBEDDING_SIZE,), **settings),
            "critic",
            Step(shapes),
            EMBEDDING_SIZE,
            action_size=size,
        )

        def init(key: Key) -> Params:
            # It gets a leading axis of one, since every array of the critics has theirs.
            critic_key, phi_key = jax.random.split(key)
            return parts.critic.init(critic_key) | {_POOL: take(phi.init(phi_key), None)}

        def view(params: Params, inputs: PooledInputs) -> View:
            def beside_others(own: Array | None, steps: Step, action: Tree, present: Array) -> Array:
                embedding = jax.nn.relu(phi.now(take(params[_POOL], 0), NetworkInputs(steps, steps), action))
                own = jnp.zeros_like(action) if own is None or parts.critic_lists_actions else own
                return jnp.concatenate([own, _mean_of_others(embedding, present, len(group.names))], -1)

            stored = inputs.stored
            return View(
                {name: layer for name, layer in params.items() if name != _POOL},
                stored._replace(
                    action=beside_others(stored.action, stored.steps, stored.action, inputs.present)
                ),
                now=lambda own: beside_others(own, stored.steps, inputs.action, inputs.present),
                next=lambda own: beside_others(
                    own, stored.next_steps, inputs.next_action, inputs.next_present
                ),
            )

        return algorithm.with_critic(init=init, view=view)

    def inputs(self, group: GroupAlgorithm, team: TeamBatch) -> PooledInputs:
        window = team.prepared.window
        presence = (window.observation.present, window.next_observation.present)
        return PooledInputs(team.batches[0].actor_inputs, team.actions[0], team.next_actions[0], *presence)


def _mean_of_others(embedding: Array, present: Array, agents: int) -> Array:
    counted = present.reshape(-1, agents, 1).astype(embedding.dtype)
    own = counted * embedding.reshape(-1, agents, EMBEDDING_SIZE)
    others = jnp.maximum(counted.sum(1, keepdims=True) - counted, 1)
    return ((own.sum(1, keepdims=True) - own) / others).reshape(embedding.shape)
