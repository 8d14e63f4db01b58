"""`agent.q` and `agent.value` for a team: what each agent's critics make of a joint observation."""

import jax
import jax.numpy as jnp

from fnrl.agents.agent import QFn, ValueFn
from fnrl.agents.multi_agent.batches import identities
from fnrl.agents.multi_agent.central_critic import CentralInputs, JointActionLayout, with_identity
from fnrl.agents.multi_agent.groups import GroupAlgorithm
from fnrl.agents.multi_agent.observations import TeamPreprocessor
from fnrl.agents.multi_agent.pooled_critic import PooledInputs
from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.common.value_scale import as_return
from fnrl.core.types import Array, Features, Tree
from fnrl.errors import ConfigError
from fnrl.networks.inputs import NetworkInputs, Step
from fnrl.spaces.tasks import TeamObservation


def _independent_q(each: GroupAlgorithm, critic: Tree, features: Features, action: Array, axis: int) -> Array:
    def one(critic: Tree, features: Features, action: Array) -> Array:
        _, output = each.parts.critic.step(critic, None, Step(features), action)
        return each.parts.q_values(output, action)

    return jax.vmap(one, (None if each.shared else 0, axis, axis), -1)(critic, features, action)


def _central_q(
    each: GroupAlgorithm, critic: Tree, features: Features, action: Array, joint_action: Array, masks: Array
) -> Array:
    def one(critic: Tree, action: Array, own_mask: Array, identity: Array | None) -> Array:
        step = Step(with_identity(features, identity))
        inputs = CentralInputs(NetworkInputs(step, step, joint_action), own_mask, joint_action, joint_action)
        return each.parts.q_values(each.parts.critic.now(critic, inputs, action), action)

    axes = (None if each.shared else 0, action.ndim - 2, 0, 0)
    return jax.vmap(one, axes, -1)(critic, action, masks, identities(each.size, each.shared))


def _pooled_q(each: GroupAlgorithm, critic: Tree, features: Features, action: Array, present: Array) -> Array:
    shape = present.shape
    features, action, present = jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[len(shape) :]), (features, action, present)
    )
    inputs = PooledInputs(
        NetworkInputs(Step(features), Step(features), action), action, action, present, present
    )
    return each.parts.q_values(each.parts.critic.now(critic, inputs, action), action).reshape(-1, *shape)


def team_value(groups: list[GroupAlgorithm], preprocessor: TeamPreprocessor, critic_input: str) -> ValueFn:
    """Its values are `[..., agents]`."""

    def of_group(state: AgentState, observation: TeamObservation, index: int) -> Array:
        each = groups[index]

        def one(critic: Tree, features: Features, identity: Array | None) -> Array:
            _, output = each.parts.critic.step(critic, None, Step(with_identity(features, identity)))
            return as_return(critic, each.parts.head.value(output))

        if critic_input == "own":
            features = preprocessor.features(state.normalizer, observation)[index]
            axis, one_hots = observation.present.ndim - 1, None
        else:
            features = preprocessor.joint_features(state.normalizer, observation)
            axis, one_hots = None, identities(each.size, each.shared)
        axes = (None if each.shared else 0, axis, 0)
        return jax.vmap(one, axes, -1, axis_size=each.size)(state.critic[index], features, one_hots)

    def value(
        state: AgentState, observation: TeamObservation, *, carry: Tree = None, reward: Tree = None
    ) -> Array:
        if groups[0].parts.network.recurrent:
            raise ConfigError("`agent.value` does not support a team with `network.memory`")
        values = [of_group(state, observation, index) for index in range(len(groups))]
        return jnp.concatenate(values, -1) / state.hyper["reward_scale"]

    return value


def team_q(groups: list[GroupAlgorithm], preprocessor: TeamPreprocessor, critic_input: str) -> QFn:
    """Its values are `[critics, ..., agents]`."""
    layout = JointActionLayout.of(preprocessor.task)

    def q(
        state: AgentState,
        observation: TeamObservation,
        action: Tree,
        *,
        carry: Tree = None,
        reward: Tree = None,
    ) -> Array:
        if groups[0].parts.network.recurrent:
            raise ConfigError("`agent.q` does not support a team with `network.memory`")
        actions = [each.group.actions.encode(part) for each, part in zip(groups, action, strict=True)]
        values = []
        for index, each in enumerate(groups):
            critic = state.critic[index]
            if critic_input == "pooled":
                features = preprocessor.features(state.normalizer, observation)[index]
                values.append(_pooled_q(each, critic, features, actions[index], observation.present))
            elif critic_input != "own":
                features = preprocessor.joint_features(state.normalizer, observation)
                joint_action = layout.join(actions, observation.present)
                masks = layout.masks(each.group.members)
                values.append(_central_q(each, critic, features, actions[index], joint_action, masks))
            else:
                features = preprocessor.features(state.normalizer, observation)[index]
                values.append(
                    _independent_q(each, critic, features, actions[index], observation.present.ndim - 1)
                )
        return jnp.concatenate(values, -1) / state.hyper["reward_scale"]

    return q
