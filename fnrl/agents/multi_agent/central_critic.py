"""The centralised critic of MADDPG (Lowe et al., 2017): agent i's Q reads every agent's action.

With `x` for all the observations, or the env's state, agent i's losses are those of td3.py or sac.py:

    critic (equation 6):  y = r_i + gamma * (1 - d_i) * Q'_i(x', a'_1, ..., a'_N), with a'_j = mu'_j(o'_j)
    actor (equation 5):   loss = -mean Q_i(x, a_1, ..., mu_i(o_i), ..., a_N), with the other a_j from replay

An algorithm hands its critic only its own action, and `central_view` puts that into the joint action. The
others' actions are constants, which team.py works out before any agent's update. So no gradient passes
through another agent's action. A stochastic or Discrete policy gives a sample in place of mu.
`J` is the joint action's size.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.multi_agent.batches import TeamBatch, memory_ends
from fnrl.agents.multi_agent.groups import GroupAlgorithm, merge_axes
from fnrl.agents.multi_agent.observations import TeamPreprocessor, identities, with_identity
from fnrl.algorithms.common.batch import network_inputs
from fnrl.algorithms.common.parts import Algorithm, InputShapes, MakeAlgorithm
from fnrl.core.types import Array, Features, Tree
from fnrl.networks.inputs import NetworkInputs
from fnrl.networks.network import Params, View
from fnrl.spaces.tasks import Group


class CentralInputs(NamedTuple):
    """What agent i's critic reads."""

    stored: NetworkInputs  # x, x' and the stored joint action
    own_mask: Array  # [..., J]: true at agent i's entries
    actions: Array  # [..., J]: from replay, or from the current actors with `agent.other_actions=policy`
    next_actions: Array  # [..., J]: every agent's target action


def central_view(own_entry: np.ndarray, lists_actions: bool, params: Params, inputs: CentralInputs) -> View:
    """Makes a critic that reads a joint action a function of one agent's action.

    `own_entry[j]` is the entry of that agent's action that fills entry `j` of the joint action. Discrete
    SAC's critic `lists_actions`: it has an output for each of its agent's, and reads zeros in their place.
    """

    def joint(others: Tree, action: Array | None) -> Array:
        fresh = 0 if action is None or lists_actions else _entries(action, own_entry)
        # This line is MADDPG. Agent i's entries come from `action`, and only they carry gradient. The rest
        # come from `others`: the replayed actions in the actor's loss, and the target actions in y.
        return jnp.where(inputs.own_mask, fresh, others)

    stored = (
        inputs.stored._replace(action=joint(inputs.stored.action, None)) if lists_actions else inputs.stored
    )
    return View(params, stored, now=partial(joint, inputs.actions), next=partial(joint, inputs.next_actions))


def _entries(action: Array, index: np.ndarray) -> Array:
    """`action[..., index]` as a product. The gradient of indexing is a scatter, which is slow on a TPU."""
    return jnp.matmul(action, np.eye(action.shape[-1], dtype=action.dtype)[:, index], precision="highest")


class CentralCritic:
    """It reads `x` and, if it is a Q function, every agent's action end to end, in the team's order."""

    def __init__(self, preprocessor: TeamPreprocessor, shared: bool) -> None:
        self._preprocessor = preprocessor
        self._shared = shared
        sizes = [group.actions.size for group in preprocessor.task.groups for _ in group.names]
        # For two agents with actions of size 2 and 1, the owners are [0, 0, 1], and the entries [0, 1, 0].
        self._owner = np.repeat(np.arange(len(sizes)), sizes)  # [J]: the agent of each entry
        self._entry = np.concatenate([np.arange(size) for size in sizes])  # [J]: its index in that action

    def algorithm(self, group: Group, make_algorithm: MakeAlgorithm) -> Algorithm:
        def features() -> Features:
            joint = self._preprocessor.joint_features(
                self._preprocessor.init(), self._preprocessor.task.example_observation
            )
            return with_identity(joint, identities(group, self._shared)[0])

        shapes = InputShapes(group.observations.feature_shapes(), jax.eval_shape(features), len(self._owner))
        algorithm = make_algorithm(group.actions, shapes)
        if not algorithm.has_q:
            return algorithm
        own_entry = self._entry % group.actions.size  # keeps others' entries in range; a mask drops them
        return algorithm.with_critic(
            view=partial(central_view, own_entry, algorithm.parts.critic_lists_actions)
        )

    def inputs(self, group: GroupAlgorithm, team: TeamBatch) -> Tree:
        window, _, bootstrap_row, _ = team.prepared
        windows, members = group.parts.windows, group.group.members
        next_observation = windows.at_bootstrap(window.next_observation, bootstrap_row)
        x = self._preprocessor.joint_features(team.normalizer, window.observation)
        next_x = self._preprocessor.joint_features(team.normalizer, next_observation)
        stored = self._joint(
            [batch.actor_inputs.action for batch in team.batches], window.observation.present
        )
        actions = self._joint(team.actions, windows.trained(window.observation.present))
        next_actions = self._joint(team.next_actions, next_observation.present)

        def of_agent(own_mask: Array, identity: Array, reward: Array, ended: Array) -> Tree:
            inputs = network_inputs(
                group.parts.network,
                windows,
                features=with_identity(x, identity),
                next_features=with_identity(next_x, identity),
                action=stored,
                reward=reward,
                ended=ended,
                bootstrap_row=bootstrap_row,
            )
            # A mask for each sample lets agents that share a critic be folded into one batch.
            own_mask = jnp.broadcast_to(own_mask, (1,) * windows.batch_axis + stored.shape[-2:])
            return CentralInputs(inputs, own_mask, actions, next_actions) if group.algorithm.has_q else inputs

        return jax.vmap(of_agent, (0, 0, group.agent_axis, group.agent_axis), group.agent_axis)(
            np.arange(members.start, members.stop)[:, None] == self._owner,
            identities(group.group, self._shared),
            window.reward[..., members],
            memory_ends(team.prepared)[..., members],
        )

    def _joint(self, actions: list[Tree], present: Array) -> Array:
        """Each group's `[..., n, A]` as one `[..., J]`, with zeros for absent agents."""
        joint = jnp.concatenate([merge_axes(action, action.ndim - 2) for action in actions], -1)
        return jnp.where(present[..., self._owner], joint, 0)
