"""The parts of one actor and its critics, chosen once when the agent is built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from fnrl.agents.base import AgentState
from fnrl.agents.config import AgentConfig, OffPolicyConfig
from fnrl.agents.parts.cloning import Cloning
from fnrl.agents.parts.critic_heads import CriticHead, make_head
from fnrl.agents.parts.distributions import Distribution
from fnrl.agents.parts.exploration import Exploration
from fnrl.agents.parts.optimizer import Optimizer, make_optimizer
from fnrl.agents.parts.products import masked
from fnrl.agents.parts.windows import Windows
from fnrl.core.types import Array, Features, Hyper, Key, Tree
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import step_shapes
from fnrl.networks.network import Network, ensemble, weights_of
from fnrl.spaces.products import Actions, ProductActions

ConfigT = TypeVar("ConfigT", bound=AgentConfig, covariant=True)
OffPolicyConfigT = TypeVar("OffPolicyConfigT", bound=OffPolicyConfig)


class InputShapes(NamedTuple):
    """What the networks read of one row. A team's central critic reads a joint action too."""

    actor: Features
    critic: Features
    joint_action_size: int | None = None


@dataclass(frozen=True)
class Parts(Generic[ConfigT]):
    """All that is static about an agent. Whatever changes is in its `AgentState`."""

    config: ConfigT
    network: NetworkConfig
    actions: Actions
    windows: Windows
    actor: Network
    policy: Distribution  # what the actor's output means
    exploration: Exploration
    critic: Network  # off-policy, all K critics at once: every output has a leading axis of K
    head: CriticHead  # what a critic's output means
    actor_optimizer: Optimizer
    critic_optimizer: Optimizer
    critic_lists_actions: bool = False  # one Q for each discrete action, in place of an action input
    cloning: Cloning = Cloning()  # noqa: RUF009
    # (hyper, updates) -> the hyperparameters in force. A loaded policy has no count of updates.
    scheduled: Callable[[Hyper, Array | None], Hyper] = lambda hyper, updates: hyper

    @property
    def needs_key(self) -> bool:
        draws_critics = isinstance(self.config, OffPolicyConfig) and self.config.target_q == "subset"
        return self.actor.needs_key or self.critic.needs_key or draws_critics or self.windows.random_shift > 0

    def by_action(self, output: Array) -> Array:
        """The output of critics that list every action, as `[K, ..., A, head's outputs]`."""
        return output.reshape(*output.shape[:-1], self.actions.size, self.head.outputs)

    def at_action(self, output: Array, action: Array) -> Array:
        """The critics' output for `action`, `[K, ..., head's outputs]`. A listed action is one-hot."""
        return (self.by_action(output) * action[..., None]).sum(-2) if self.critic_lists_actions else output

    def q_values(self, output: Array, action: Array) -> Array:
        """`[K, ...]`, from the critics' output for `action`."""
        if self.critic_lists_actions:
            return (self.head.value(self.by_action(output)) * action).sum(-1)
        return self.head.value(output)


def off_policy_parts(
    config: OffPolicyConfigT,
    network: NetworkConfig,
    actions: Actions,
    shapes: InputShapes,
    policy: Distribution,
    exploration: Exploration,
    *,
    critic_lists_actions: bool = False,
) -> Parts[OffPolicyConfigT]:
    windows = Windows.of_replay(config, network)
    head = make_head(config)
    actor_shapes = step_shapes(network, shapes.actor, actions.size)
    stored_action_size = shapes.joint_action_size or actions.size
    reads_no_action = critic_lists_actions and shapes.joint_action_size is None
    critic = make_network(
        network,
        "critic",
        step_shapes(network, shapes.critic, stored_action_size),
        head.outputs * (actions.size if critic_lists_actions else 1),
        action_size=0 if reads_no_action else stored_action_size,
        burn_in=windows.burn_in,
    )
    heads = 1 if isinstance(actions, ProductActions) else policy.outputs // actions.size
    actor = make_network(network, "actor", actor_shapes, policy.outputs, heads=heads, burn_in=windows.burn_in)
    return Parts(
        config=config,
        network=network,
        actions=actions,
        windows=windows,
        actor=masked(actor, policy, actions, windows),
        policy=policy,
        exploration=exploration,
        critic=ensemble(critic, config.critics),
        head=head,
        actor_optimizer=make_optimizer(config, "actor"),
        critic_optimizer=make_optimizer(config, "critic"),
        critic_lists_actions=critic_lists_actions,
    )


def init_networks(parts: Parts[AgentConfig], key: Key) -> tuple[Tree, Tree]:
    """The first parameters of the actor and of the critics."""
    actor_key, critic_key = jax.random.split(key)
    return parts.actor.init(actor_key), parts.critic.init(critic_key)


def initial_state(parts: Parts[AgentConfig], actor: Tree, critic: Tree) -> AgentState:
    return AgentState(
        actor=actor,
        critic=critic,
        actor_optimizer=parts.actor_optimizer.init(weights_of(actor)),
        critic_optimizer=parts.critic_optimizer.init(weights_of(critic)),
    )


def target_of(params: Tree, wanted: bool) -> Tree:
    """A target starts in buffers of its own, because the drivers donate the state."""
    return jax.tree.map(jnp.copy, params) if wanted else None
