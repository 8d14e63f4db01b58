"""What is static about an agent, chosen once when it is built; and an algorithm as its file hands it on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import AgentConfig, OffPolicyConfig
from fnrl.algorithms.common.distributional import Head, make_head
from fnrl.algorithms.common.distributions import Distribution
from fnrl.algorithms.common.exploration import Draws, Exploration
from fnrl.algorithms.common.noise import draw_action_noise
from fnrl.algorithms.common.optimizer import Optimizer, make_optimizer
from fnrl.algorithms.common.products import masked
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.value_scale import as_return
from fnrl.algorithms.common.windows import Windows
from fnrl.core.types import Array, Features, Hyper, Key, Tree
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.images import Encoder
from fnrl.networks.inputs import NetworkInputs, Step, step_shapes
from fnrl.networks.network import Network, ensemble, weights_of
from fnrl.spaces.products import Actions, ProductActions

ConfigT = TypeVar("ConfigT", bound=AgentConfig, covariant=True)
OffPolicyConfigT = TypeVar("OffPolicyConfigT", bound=OffPolicyConfig)


class InputShapes(NamedTuple):
    """What the networks read of one row. A team's central critic reads a joint action too."""

    actor: Features
    critic: Features
    joint_action_size: int | None = None
    encoder: Encoder | None = None  # `network.shared_encoder`, whose features these shapes have for images


@dataclass(frozen=True, kw_only=True)
class Parts(Generic[ConfigT]):
    """Whatever changes is in the `AgentState`."""

    config: ConfigT
    network: NetworkConfig
    actions: Actions
    windows: Windows
    policy: Distribution  # what the output of `act` means
    exploration: Exploration
    critic: Network  # off-policy, all K critics at once: every output has a leading axis of K
    critic_count: int | None  # K, or `None` if there is no such axis
    head: Head  # what a critic's output means
    critic_optimizer: Optimizer
    critic_lists_actions: bool = False  # one Q for each discrete action, in place of an action input
    needs_key: bool = False  # whether an update draws more than its noise, as for dropout
    # (hyper, updates) -> the hyperparameters in force. A loaded policy has no count of updates.
    scheduled: Callable[[Hyper, Array | None], Hyper] = lambda hyper, updates: hyper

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

    def expected_return(self, state: AgentState, output: Array, action: Array | None) -> Array:
        """What the critics' output says, in units of the scaled rewards. A value function has no `action`."""
        return as_return(state, self.head.value(output)) if action is None else self.q_values(output, action)

    def values(self, critic: Tree, batch: Batch, action: Array | None, key: Key) -> Array:
        """Each critic's Q of `action` at the stored observation, `[K, ...]`; if listed, `[K, ..., A]`."""
        output = self.critic.now(critic, batch.critic_inputs, action, key)
        return self.head.value(self.by_action(output) if self.critic_lists_actions else output)


@dataclass(frozen=True, kw_only=True)
class ActorCritic(Parts[ConfigT]):
    actor: Network
    actor_optimizer: Optimizer
    encoder: Encoder | None = None  # a shared one, if the algorithm applies it itself


PartsT = TypeVar("PartsT", bound=Parts)


def _action_noise(parts: Parts, key: Key, rows: tuple[int, ...]) -> Tree:
    return draw_action_noise(parts.policy, parts.windows, key, rows)


@dataclass(frozen=True)
class Algorithm(Generic[PartsT]):
    """One agent's parts, and the plain functions that take them as their first argument.

    init(parts, key, hyper) -> state
    act(parts, state, memory, step) -> (memory, output)
        The network that acts, for one env step. `parts.policy` and `parts.exploration` make an action of it.
    update(parts, state, batch, noise, key) -> (state, info)
        One update, which the caller then counts in `state.updates`. The agents of a joint update have none.
    target_action(parts, state, actor_inputs, noise) -> action
        The action at the next observation, which the other agents of a team need for their targets.
    draw_noise(parts, key, rows) -> noise
        The random numbers of one update, on a batch whose leading axes are `rows`.
    explorer(parts, draws) -> parts
        Those that act while exploring, given exploration's draws.
    """

    parts: PartsT
    init: Callable[[PartsT, Key, Hyper], AgentState]
    act: Callable[[PartsT, AgentState, Array | None, Step], tuple[Array | None, Array]]
    update: Callable[[PartsT, AgentState, Batch, Tree, Key], tuple[AgentState, Info]] | None = None
    target_action: Callable[[PartsT, AgentState, NetworkInputs, Array], Array] | None = None
    draw_noise: Callable[[PartsT, Key, tuple[int, ...]], Tree] = _action_noise
    explorer: Callable[[PartsT, Draws], PartsT] = lambda parts, draws: parts
    auxiliary: tuple[str, ...] = ()  # the entries of `state.auxiliary` that `init` may make

    @property
    def has_q(self) -> bool:
        """Whether the critic is a Q function, and not a value function of the observation alone."""
        return self.parts.critic_count is not None

    def with_critic(self, **changes: Tree) -> "Algorithm[PartsT]":
        """With these fields of its critic's `Network` replaced."""
        return replace(self, parts=replace(self.parts, critic=replace(self.parts.critic, **changes)))


MakeAlgorithm = Callable[[Actions, InputShapes], Algorithm]


def off_policy_parts(
    config: OffPolicyConfigT,
    network: NetworkConfig,
    actions: Actions,
    shapes: InputShapes,
    policy: Distribution,
    exploration: Exploration,
    *,
    critic_lists_actions: bool = False,
) -> ActorCritic[OffPolicyConfigT]:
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
    return ActorCritic(
        config=config,
        network=network,
        actions=actions,
        windows=windows,
        actor=masked(actor, policy, actions),
        policy=policy,
        exploration=exploration,
        critic=ensemble(critic, config.critics),
        critic_count=config.critics,
        head=head,
        needs_key=actor.needs_key
        or critic.needs_key
        or config.target_q == "subset"
        or config.random_shift > 0,
        actor_optimizer=make_optimizer(config, "actor"),
        critic_optimizer=make_optimizer(config, "critic"),
        critic_lists_actions=critic_lists_actions,
    )


def initial_state(parts: ActorCritic, key: Key) -> AgentState:
    """The actor, the critics and their optimisers."""
    actor_key, critic_key = jax.random.split(key)
    actor, critic = parts.actor.init(actor_key), parts.critic.init(critic_key)
    return AgentState(
        actor=actor,
        critic=critic,
        actor_optimizer=parts.actor_optimizer.init(weights_of(actor)),
        critic_optimizer=parts.critic_optimizer.init(weights_of(critic)),
    )


def target_of(params: Tree, wanted: bool) -> Tree:
    """A target starts in buffers of its own, because the drivers donate the state."""
    return jax.tree.map(jnp.copy, params) if wanted else None
