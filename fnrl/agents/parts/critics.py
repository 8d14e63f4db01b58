"""How an off-policy update asks its critics: which networks, in which mode, and whose answer counts."""

from typing import NamedTuple

import jax

from fnrl.agents.base import AgentState
from fnrl.agents.config import OffPolicyConfig
from fnrl.agents.parts.assembly import Parts
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.critic_heads import combine_by
from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree

# What a loss's key is folded with. The small numbers are taken: splitting it among the critics uses those.
TARGET_DROPOUT = 2**31 - 1
SUBSET = 2**31 - 2


class CriticOutputs(NamedTuple):
    stored: Array  # Q(s, a) at the stored action: [K, ..., outputs]
    next: Array  # Q'(s', a') of the critics that make the target
    statistics: Tree  # batch norm's, after this batch


def critic_outputs(
    parts: Parts[OffPolicyConfig],
    critic: Tree,
    state: AgentState,
    batch: Batch,
    next_action: Array | None,
    key: Key | None,
) -> CriticOutputs:
    """Both sides of the Bellman equation. Without target critics, Q' is `critic` itself.

    With batch norm, (s, a) and (s', a') are one batch, so that both are scaled by the same statistics
    (Bhatt et al., 2024). Stored actions are older policies', and two passes would hide that difference.
    """
    network = parts.critic
    inputs = batch.critic_inputs
    if network.joint is None:
        target_critic = state.critic if state.target_critic is None else state.target_critic
        following = network.next(target_critic, inputs, next_action, _fold(key, TARGET_DROPOUT))
        stored, statistics = network.train(critic, inputs, batch.mask, key)
    else:
        stored, following, statistics = network.joint(critic, inputs, next_action, batch.mask)
        if state.target_critic is not None:
            _, following, _ = network.joint(state.target_critic, inputs, next_action, batch.mask)

    if parts.config.target_q == "subset":  # REDQ (Chen et al., 2021)
        assert key is not None
        order = jax.random.permutation(jax.random.fold_in(key, SUBSET), len(following))
        following = following[order[: parts.config.subset_size]]
    return CriticOutputs(stored, following, statistics)


def actor_q(
    parts: Parts[OffPolicyConfig], state: AgentState, batch: Batch, action: Array | None, key: Key | None
) -> tuple[Array, Array]:
    """The Q that the actor climbs, `[...]`, and that of each critic that was asked, `[K, ...]`.

    Critics that list every action give a last axis of them. Batch norm uses its running statistics.
    """
    critic = take(state.critic, slice(1)) if parts.config.actor_q == "first" else state.critic
    output = parts.critic.now(critic, batch.critic_inputs, action, key)
    each = parts.head.value(parts.by_action(output) if parts.critic_lists_actions else output)
    return combine_by(parts.config.actor_q)(each), each


def _fold(key: Key | None, purpose: int) -> Key | None:
    return None if key is None else jax.random.fold_in(key, purpose)
