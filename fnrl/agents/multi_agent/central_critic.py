"""The centralised critic of MADDPG (Lowe et al., 2017): agent i's Q reads every agent's action.

With `x` for all the observations, or the env's state, agent i's losses are those of td3.py or sac.py:

    critic (equation 6):  y = r_i + gamma * (1 - d_i) * Q'_i(x', a'_1, ..., a'_N), with a'_j = mu'_j(o'_j)
    actor (equation 5):   loss = -mean Q_i(x, a_1, ..., mu_i(o_i), ..., a_N), with the other a_j from replay

An algorithm hands its critic only its own action, and `central` puts that into the joint action. The others'
actions are constants, which `central_batches` (batches.py) works out before any agent's update. So no
gradient passes through another agent's action. A stochastic or Discrete policy gives a sample in place of mu.
`J` is the joint action's size.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from fnrl.agents.multi_agent.groups import merge_axes
from fnrl.core.types import Array, Features, Key, Tree
from fnrl.networks.inputs import NetworkInputs
from fnrl.networks.network import Network
from fnrl.spaces.tasks import Team


class CentralInputs(NamedTuple):
    """What agent i's critic reads."""

    stored: NetworkInputs  # x, x' and the stored joint action
    own_mask: Array  # [..., J]: true at agent i's entries
    actions: Array  # [..., J]: from replay, or from the current actors with `agent.other_actions=policy`
    next_actions: Array  # [..., J]: every agent's target action


def central(critic: Network, own_entry: np.ndarray, lists_actions: bool) -> Network:
    """`critic`, which reads a joint action, as a function of one agent's action.

    `own_entry[j]` is the entry of that agent's action that fills entry `j` of the joint action. Discrete
    SAC's critic `lists_actions`: it has an output for each of its agent's, and reads zeros in their place.
    """

    def joint(inputs: CentralInputs, action: Array | None, others: Array | None) -> Array:
        assert others is not None
        fresh = 0 if action is None or lists_actions else _entries(action, own_entry)
        # This line is MADDPG. Agent i's entries come from `action`, and only they carry gradient. The rest
        # come from `others`: the replayed actions in the actor's loss, and the target actions in y.
        return jnp.where(inputs.own_mask, fresh, others)

    def stored(inputs: CentralInputs) -> NetworkInputs:
        if not lists_actions:
            return inputs.stored
        return inputs.stored._replace(action=joint(inputs, None, inputs.stored.action))

    def train(params: Tree, inputs: CentralInputs, mask: Array | None, key: Key | None) -> tuple[Array, Tree]:
        return critic.train(params, stored(inputs), mask, key)

    def now(
        params: Tree, inputs: CentralInputs, action: Array | None = None, key: Key | None = None
    ) -> Array:
        return critic.now(params, stored(inputs), joint(inputs, action, inputs.actions), key)

    def at_next(
        params: Tree, inputs: CentralInputs, action: Array | None = None, key: Key | None = None
    ) -> Array:
        return critic.next(params, stored(inputs), joint(inputs, action, inputs.next_actions), key)

    def both(
        params: Tree, inputs: CentralInputs, action: Array | None, mask: Array | None
    ) -> tuple[Array, Array, Tree]:
        assert critic.joint is not None
        return critic.joint(params, stored(inputs), joint(inputs, action, inputs.next_actions), mask)

    return critic._replace(train=train, now=now, next=at_next, joint=both if critic.joint else None)


def _entries(action: Array, index: np.ndarray) -> Array:
    """`action[..., index]` as a product. The gradient of indexing is a scatter, which is slow on a TPU."""
    return jnp.matmul(action, np.eye(action.shape[-1], dtype=action.dtype)[:, index], precision="highest")


class JointActionLayout(NamedTuple):
    """The joint action is every agent's action end to end, in the team's order of names."""

    owner: np.ndarray  # [J]: the agent that each entry belongs to
    entry: np.ndarray  # [J]: its place in that agent's action

    @classmethod
    def of(cls, task: Team) -> "JointActionLayout":
        sizes = [group.actions.size for group in task.groups for _ in group.names]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        return cls(owner, np.concatenate([np.arange(size) for size in sizes]))

    def join(self, actions: list[Array], present: Array) -> Array:
        """Each group's `[..., n, A]` as one `[..., J]`, with zeros for absent agents."""
        joint = jnp.concatenate([merge_axes(action, action.ndim - 2) for action in actions], -1)
        return jnp.where(present[..., self.owner], joint, 0)

    def masks(self, members: slice) -> Array:
        """`[n, J]`: the entries of each of these agents."""
        return jnp.asarray(np.arange(members.start, members.stop)[:, None] == self.owner)


def join_observations(groups: list[Features]) -> Features:
    """`x`: all agents' vectors end to end. The images of a group become the channels of one."""
    vector = jnp.concatenate([merge_axes(group.vector, group.vector.ndim - 2) for group in groups], -1)
    images = [jnp.moveaxis(image, -4, -2) for group in groups for image in group.images]
    return Features(vector, tuple(merge_axes(image, image.ndim - 2) for image in images))


def with_identity(joint: Features, identity: Array | None) -> Features:
    """A critic that agents share has to be told which of them it is scoring: `identity` is one-hot."""
    if identity is None:
        return joint
    tag = jnp.broadcast_to(identity, joint.vector.shape[:-1] + identity.shape)
    return joint._replace(vector=jnp.concatenate([joint.vector, tag], -1))
