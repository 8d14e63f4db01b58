"""From a team's stored steps to a `Batch` for each agent. The agent axis follows the batch axis."""

from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from fnrl.agents.multi_agent.groups import GroupAlgorithm
from fnrl.agents.multi_agent.observations import TeamPreprocessor, identities, with_identity
from fnrl.algorithms.common.batch import Batch, make_batch, network_inputs
from fnrl.algorithms.common.parts import Algorithm, InputShapes, MakeAlgorithm
from fnrl.algorithms.common.windows import Prepared
from fnrl.core.trees import take
from fnrl.core.types import Array, Tree
from fnrl.spaces.tasks import Group


class TeamBatch(NamedTuple):
    """Each list has an entry for each group. The actions are what a critic sees of the other agents."""

    prepared: Prepared
    normalizer: Tree
    batches: list[Batch]
    actions: list[Array]
    next_actions: list[Array]


class CriticView(Protocol):
    """What a critic sees: `agent.critic_input`. `update`, `q` and `value` all ask it."""

    def algorithm(self, group: Group, make_algorithm: MakeAlgorithm) -> Algorithm:
        """One agent's, whose critic reads what `inputs` gives."""

    def inputs(self, group: GroupAlgorithm, team: TeamBatch) -> Tree:
        """The `critic_inputs` of the group's batch."""


class OwnCritic(NamedTuple):
    """Each agent's critic reads only its own observation and action, and if it `identifies`, who it is."""

    identifies: bool = False

    def algorithm(self, group: Group, make_algorithm: MakeAlgorithm) -> Algorithm:
        tagged = partial(with_identity, identity=identities(group, self.identifies)[0])
        shapes = jax.eval_shape(tagged, group.observations.feature_shapes())
        return make_algorithm(group.actions, InputShapes(shapes, shapes))

    def inputs(self, group: GroupAlgorithm, team: TeamBatch) -> Tree:
        return team.batches[group.index].actor_inputs


def team_batch(
    groups: list[GroupAlgorithm], preprocessor: TeamPreprocessor, normalizer: Tree, prepared: Prepared
) -> TeamBatch:
    """Until an update replaces them, both kinds of action are the stored ones."""
    window, returns, bootstrap_row, _ = prepared
    windows = groups[0].parts.windows
    features = preprocessor.features(normalizer, window.observation)
    next_features = preprocessor.features(
        normalizer, windows.at_bootstrap(window.next_observation, bootstrap_row)
    )

    def batch_of(group: GroupAlgorithm) -> Batch:
        members = (..., group.group.members)
        inputs = network_inputs(
            group.parts.network,
            windows,
            features=features[group.index],
            next_features=next_features[group.index],
            action=group.group.actions.encode(window.action[group.index]),
            reward=window.reward[members],
            ended=memory_ends(prepared)[members],
            bootstrap_row=None
            if bootstrap_row is None
            else jnp.repeat(bootstrap_row[..., None], group.size, -1),
        )
        return make_batch(windows, inputs, window.action[group.index], take(returns, members))

    batches = [batch_of(group) for group in groups]
    stored = [batch.action for batch in batches]
    return TeamBatch(prepared, normalizer, batches, stored, stored)


def memory_ends(prepared: Prepared) -> Array:
    """An agent's recurrent state starts anew after its episode ends, and after any step that it missed."""
    window = prepared.window
    return window.terminated | window.truncated | ~jnp.asarray(window.observation.present)
