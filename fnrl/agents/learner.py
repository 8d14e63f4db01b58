"""One actor and its critics: all that the TD3 and SAC families share.

A learner sees an `Experience` and nothing else, so it is the same with memory and in a team.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import erf

from fnrl.agents.base import AgentState, Carry, descend
from fnrl.agents.config import OffPolicyConfig
from fnrl.agents.experience import Experience, Noise, Windows, remembered, row_inputs
from fnrl.agents.loss_terms import LossTerms, own_loss
from fnrl.agents.parts.optimizer import init_optimizer
from fnrl.core import losses
from fnrl.core.types import Array, Features, Hyper, Key, Metrics, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.network import Inputs, View, ensemble, initial_memory, make_network
from fnrl.spaces.actions import Actions

Config = TypeVar("Config", bound=OffPolicyConfig)


class Sight(NamedTuple):
    """The shapes that a learner's networks see.

    In a team, `own_entry[j]` says which entry of this agent's action would fill entry `j` of the
    joint action, if its `Seat` owns `j`.
    """

    actor: Features
    critic: Features
    own_entry: Any = None


def draw_action_noise(actions: Actions, key: Key, batch: tuple[int, ...]) -> Array:
    draw: Callable[..., Array] = jax.random.gumbel if actions.discrete else jax.random.normal
    return draw(key, (*batch, actions.size), dtype=float_dtype())


def uniform_action(actions: Actions, noise: Array) -> Array:
    """Turns exploration noise into a uniform action, so that the warm-up needs no second draw."""
    return noise if actions.discrete else erf(noise * 0.5**0.5)


class Learner(ABC, Generic[Config]):
    """Holds only what is static. Every method is a pure function of its arguments."""

    critic_lists_actions = False  # one Q for each discrete action, in place of an action input

    def __init__(self, config: Config, network: NetworkConfig, actions: Actions, sight: Sight) -> None:
        self.config, self.network, self.own_entry = config, network, sight.own_entry
        self.actions: Any = actions
        self.windows = Windows.of(config, network)
        joint_size = actions.size if sight.own_entry is None else len(sight.own_entry)
        self.actor = make_network(
            network,
            "actor",
            row_inputs(network, sight.actor, actions.size),
            self.actor_outputs(),
            burn_in=self.windows.burn_in,
        )
        critic = make_network(
            network,
            "critic",
            row_inputs(network, sight.critic, joint_size),
            actions.size if self.critic_lists_actions else 1,
            action_size=0 if self.critic_lists_actions and sight.own_entry is None else joint_size,
            burn_in=self.windows.burn_in,
        )
        self.critic = ensemble(critic, config.critics)

    def actor_outputs(self) -> int:
        return self.actions.size

    @abstractmethod
    def explore(self, hyper: Hyper, output: Array, carry: Carry, noise: Any) -> tuple[Array, Carry]:
        """The action to take, given the actor's output. Deterministic when `noise` is `None`."""

    @abstractmethod
    def target_action(self, state: AgentState, view: View, noise: Array) -> Array:
        """The action at each next observation, as critics' targets use it."""

    @abstractmethod
    def current_action(self, state: AgentState, view: View, noise: Array) -> Array:
        """The action at each trained row, as the other agents' actor losses use it."""

    @abstractmethod
    def learn(self, state: AgentState, batch: Experience, noise: Noise) -> tuple[AgentState, Metrics]:
        """One update. The caller then counts it in `state.updates`."""

    def init(self, key: Key, hyper: Hyper) -> AgentState:
        actor_key, critic_key = jax.random.split(key)
        actor, critic = self.actor.init(actor_key), self.critic.init(critic_key)
        return AgentState(
            actor=actor,
            critic=critic,
            target_critic=jax.tree.map(jnp.copy, critic),
            actor_optimizer=init_optimizer(self.config, "actor", actor),
            critic_optimizer=init_optimizer(self.config, "critic", critic),
        )

    def initial_carry(self, *batch: int) -> Carry:
        carry = {}
        if self.network.recurrent:
            carry["memory"] = initial_memory(self.network, batch, float_dtype())
            if self.network.previous_action:
                carry["action"] = jnp.zeros((*batch, self.actions.size), float_dtype())
        return carry

    def act(
        self, state: AgentState, features: Features, carry: Carry, noise: Any, reward: Any, random: Any
    ) -> tuple[Array, Carry]:
        if self.network.reads_reward:
            if reward is None:
                raise ConfigError("this agent's memory reads the previous reward: pass `reward=`, 0 at first")
            reward = jnp.broadcast_to(reward * state.hyper["reward_scale"], features.vector.shape[:-1])
        inputs = Inputs(features, remembered(self.network, carry.get("action"), reward))
        memory, output = self.actor.step(state.actor, carry.get("memory"), inputs)
        action, carry = self.explore(state.hyper, output, carry, noise)
        if noise is not None:
            action = jnp.where(random, uniform_action(self.actions, noise), action)
        action = self.actions.decode(action)
        news = {"memory": memory, "action": self.actions.encode(action)}
        return action, {name: news.get(name, value) for name, value in carry.items()}

    def draw_noise(self, key: Key, batch_size: int) -> Noise:
        target, actor = self.windows.noise_shapes(batch_size)
        both = draw_action_noise(self.actions, key, (2, *target))
        return Noise(both[0], both[1, : actor[0]])

    def actor_now(self, actor: Tree, view: View) -> Array:
        return self.windows.trained(self.actor.now(actor, view))

    def q_now(self, critic: Tree, batch: Experience, action: Array | None = None) -> Array:
        """`[K, ...]` values of the trained rows, for the stored action unless another is given."""
        if action is not None:
            action = self._joint(batch, action, "now")
        if action is not None and self.windows.length and self.windows.n_step > 1:
            action = jnp.pad(action, ((0, self.windows.n_step - 1), (0, 0), (0, 0)))
        return self._values(jax.vmap(self.windows.trained)(self.critic.now(critic, batch.critic, action)))

    def q_next(self, critic: Tree, batch: Experience, action: Array) -> Array:
        return self._values(self.critic.next(critic, batch.critic, self._joint(batch, action, "next")))

    def critic_action(self, stored: Array, own: Array | None = None) -> Array | None:
        """The stored (joint) action as the critic's input."""
        if not self.critic_lists_actions:
            return stored
        return None if own is None else jnp.where(own, 0, stored)

    def _joint(self, batch: Experience, action: Array, when: str) -> Array | None:
        action = action if self.actions.discrete else self.actions.mask_fixed(action)
        if batch.seat is None:
            return self.critic_action(action)
        joint = jnp.where(batch.seat.own, action[..., self.own_entry], getattr(batch.seat, when))
        return self.critic_action(joint, batch.seat.own)

    def _values(self, output: Array) -> Array:
        return output if self.critic_lists_actions else output[..., 0]

    def step_critic(
        self, state: AgentState, batch: Experience, next_value: Array
    ) -> tuple[AgentState, Metrics]:
        """Regress every critic on `reward + discount * next_value`."""
        reward, discount, weight, bootstrap_row = batch.returns
        if bootstrap_row is not None:
            next_value = jnp.take_along_axis(next_value, bootstrap_row, 0)

        def loss(critic: Tree) -> tuple[Array, Metrics]:
            q = self.q_of(critic, batch)
            td_error = losses.td_error(q, reward, discount, next_value)
            each = losses.squared_error(td_error, weight)
            metrics = {f"critic_{k + 1}_loss": each[k] for k in range(len(each)) if len(each) == 2}
            metrics["q"] = losses.weighted_mean(q.mean(0), weight)
            terms = self.terms(state, batch, state.hyper["critic_loss_weight"] * each.sum(), critic, critic)
            terms = terms._replace(q=q, target=reward + discount * next_value)
            return own_loss(self.config, "critic", terms, metrics)

        return descend(self.config, "critic", state, loss)

    def q_of(self, critic: Tree, batch: Experience, action: Array | None = None) -> Array:
        """Like `q_now`, but one value for each row even when the critics list every action's."""
        q = self.q_now(critic, batch, action)
        return (q * (batch.action if action is None else action)).sum(-1) if self.critic_lists_actions else q

    def terms(
        self, state: AgentState, batch: Experience, loss: Array, params: Tree, critic: Tree
    ) -> LossTerms:
        """Those that both losses have. `params` is the network being stepped."""
        observation = self.windows.stored(batch.actor.inputs.features.vector)
        q_of = partial(self.q_of, critic, batch)
        return LossTerms(
            loss, params, state.hyper, observation, batch.action, batch.returns.weight, q_of=q_of
        )

    def output_penalty(self, hyper: Hyper, output: Array) -> Array:
        return hyper["pre_tanh_penalty"] * jnp.square(output[..., : self.actions.size]).mean(-1)

    def move_targets(self, state: AgentState, default_every: int = 1) -> AgentState:
        every, tau = self.config.target_every or default_every, state.hyper["tau"]

        def moved(targets: Tree) -> Tree:
            online = (None if state.target_actor is None else state.actor, state.critic)
            return optax.incremental_update(online, targets, tau)

        targets = (state.target_actor, state.target_critic)
        if every == 1:
            targets = moved(targets)
        else:
            targets = jax.lax.cond(is_due(state, every), moved, lambda same: same, targets)
        return state._replace(target_actor=targets[0], target_critic=targets[1])


def is_due(state: AgentState, every: int) -> Array:
    """Whether the update now being made is number `every`, `2 * every`, and so on."""
    return (state.updates + 1) % every == 0
