"""From a team's stored rows to a `Batch` for each agent. The agent axis follows the batch axis."""

import jax
import jax.numpy as jnp

from fnrl.agents.multi_agent.central_critic import CentralInputs, JointActionLayout, with_identity
from fnrl.agents.multi_agent.groups import GroupAlgorithm, group_state
from fnrl.agents.multi_agent.observations import TeamPreprocessor
from fnrl.agents.multi_agent.pooled_critic import PooledInputs
from fnrl.algorithms.common.batch import Batch, make_batch, network_inputs
from fnrl.algorithms.common.noise import Noise
from fnrl.algorithms.common.parts import ActorCritic
from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.common.windows import Prepared
from fnrl.core.trees import take
from fnrl.core.types import Array, Tree, float_dtype
from fnrl.networks.inputs import NetworkInputs


def identities(size: int, shared: bool) -> Array | None:
    """`[n, n]` one-hots, if a group's agents share a critic that has to tell them apart."""
    return jnp.eye(size, dtype=float_dtype()) if shared and size > 1 else None


def independent_batches(
    groups: list[GroupAlgorithm], preprocessor: TeamPreprocessor, state: AgentState, prepared: Prepared
) -> list[Batch]:
    """Each agent's critic reads only its own observation and action."""
    window, returns, bootstrap_row, _ = prepared
    network = groups[0].parts.network
    windows = groups[0].parts.windows
    features = preprocessor.features(state.normalizer, window.observation)
    next_observation = windows.at_bootstrap(window.next_observation, bootstrap_row)
    next_features = preprocessor.features(state.normalizer, next_observation)
    batches = []
    for index, each in enumerate(groups):
        members = (..., each.group.members)
        group_returns = take(returns, members)
        inputs = network_inputs(
            network,
            windows,
            features=features[index],
            next_features=next_features[index],
            action=each.group.actions.encode(window.action[index]),
            reward=window.reward[members],
            ended=_memory_ends(prepared)[members],
            bootstrap_row=None
            if bootstrap_row is None
            else jnp.repeat(bootstrap_row[..., None], each.size, -1),
        )
        batches.append(make_batch(windows, inputs, window.action[index], group_returns))
    return batches


def central_batches(
    groups: list[GroupAlgorithm],
    preprocessor: TeamPreprocessor,
    state: AgentState,
    prepared: Prepared,
    noises: list[Tree],
    others_from_policy: bool,
) -> list[Batch]:
    """Each agent's critic reads the joint observation and, if it is a Q function, the joint action."""
    window, _, bootstrap_row, _ = prepared
    windows = groups[0].parts.windows
    layout = JointActionLayout.of(preprocessor.task)
    batches = independent_batches(groups, preprocessor, state, prepared)
    next_observation = windows.at_bootstrap(window.next_observation, bootstrap_row)
    features = preprocessor.joint_features(state.normalizer, window.observation)
    next_features = preprocessor.joint_features(state.normalizer, next_observation)
    encoded = [each.group.actions.encode(action) for each, action in zip(groups, window.action, strict=True)]
    stored = layout.join(encoded, window.observation.present)

    reads_actions = groups[0].algorithm.has_q
    if reads_actions:
        actions = windows.trained(stored)
        if others_from_policy:
            fresh = _policy_actions(groups, state, batches, noises)
            actions = layout.join(fresh, windows.trained(window.observation.present))
        next_actions = layout.join(_target_actions(groups, state, batches, noises), next_observation.present)

    def inputs_of_one(own_mask: Array, identity: Array | None, reward: Array, ended: Array) -> Tree:
        inputs = network_inputs(
            groups[0].parts.network,
            windows,
            features=with_identity(features, identity),
            next_features=with_identity(next_features, identity),
            action=stored,
            reward=reward,
            ended=ended,
            bootstrap_row=bootstrap_row,
        )
        if not reads_actions:
            return inputs
        # A mask for each sample lets agents that share a critic be folded into one batch.
        own_mask = jnp.broadcast_to(own_mask, (1,) * windows.batch_axis + stored.shape[-2:])
        return CentralInputs(inputs, own_mask, actions, next_actions)

    def critic_inputs(each: GroupAlgorithm) -> Tree:
        members = each.group.members
        return jax.vmap(inputs_of_one, (0, 0, each.agent_axis, each.agent_axis), each.agent_axis)(
            layout.masks(members),
            identities(each.size, each.shared),
            window.reward[..., members],
            _memory_ends(prepared)[..., members],
        )

    return [
        batch._replace(critic_inputs=critic_inputs(each)) for each, batch in zip(groups, batches, strict=True)
    ]


def pooled_batches(
    groups: list[GroupAlgorithm],
    preprocessor: TeamPreprocessor,
    state: AgentState,
    prepared: Prepared,
    noises: list[Tree],
    others_from_policy: bool,
) -> list[Batch]:
    """Each agent's row holds only what is its own. The critic pools the rows of a sample."""
    (batch,) = batches = independent_batches(groups, preprocessor, state, prepared)
    (action,) = _policy_actions(groups, state, batches, noises) if others_from_policy else [batch.action]
    (next_action,) = _target_actions(groups, state, batches, noises)
    presence = (prepared.window.observation.present, prepared.window.next_observation.present)
    return [batch._replace(critic_inputs=PooledInputs(batch.actor_inputs, action, next_action, *presence))]


def _memory_ends(prepared: Prepared) -> Array:
    """An agent's memory starts anew after its episode ends, and after any step that it missed."""
    window = prepared.window
    return window.terminated | window.truncated | ~jnp.asarray(window.observation.present)


def _target_actions(
    groups: list[GroupAlgorithm], state: AgentState, batches: list[Batch], noises: list[Noise]
) -> list[Array]:
    """Every agent's action at its next observation, from its parameters before this update."""
    actions = []
    for index, each in enumerate(groups):
        assert each.algorithm.target_action is not None
        inputs = batches[index].actor_inputs
        actions.append(
            each.actions(
                each.algorithm.target_action, group_state(state, index), inputs, noises[index].target
            )
        )
    return actions


def _policy_actions(
    groups: list[GroupAlgorithm], state: AgentState, batches: list[Batch], noises: list[Noise]
) -> list[Array]:
    """Every agent's action at its stored observation, from its parameters before this update."""

    def sample(parts: ActorCritic, state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
        action, _ = parts.policy.sample(parts.actor.now(state.actor, inputs), noise, state.hyper)
        return action

    return [
        each.actions(sample, group_state(state, index), batches[index].actor_inputs, noises[index].actor)
        for index, each in enumerate(groups)
    ]
