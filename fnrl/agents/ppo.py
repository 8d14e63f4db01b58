"""Proximal policy optimisation (Schulman et al., 2017), with separate actor and value networks.

A rollout holds executed actions and nothing of the policy that took them: the parameters have not
moved since, so `update` works out the old values and probabilities itself. A Gaussian sample that
was clipped to a bound counts with the mass beyond that bound (Fujita and Maeda, 2018).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.base import Agent, AgentState, Carry, Perception, acting_part, descend, init_hyper
from fnrl.agents.config import PPOConfig
from fnrl.agents.learner import draw_action_noise, uniform_action
from fnrl.agents.loss_terms import LossTerms, own_loss
from fnrl.agents.minibatches import scan_minibatches, shuffled_orders, value_loss
from fnrl.agents.parts.distributions import categorical_entropy, clipped_gaussian_log_prob, gaussian_entropy
from fnrl.agents.parts.optimizer import init_optimizer
from fnrl.core.losses import clipped_surrogate, weighted_mean
from fnrl.core.returns import advantages
from fnrl.core.types import Array, Features, Key, Metrics, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.network import Inputs, Network, View, make_network
from fnrl.spaces.tasks import Solo


class _Rows(NamedTuple):
    features: Features
    action: Array
    log_prob: Array
    advantage: Array
    target: Array


def _output(network: Network, params: Tree, features: Features) -> Array:
    return network.now(params, View(Inputs(features), Inputs(features)))


class _PPO:
    def __init__(self, task: Solo, config: PPOConfig, network: NetworkConfig) -> None:
        self.config = config
        self.actions: Any = task.actions
        self.perception = Perception(task.observations, config.normalize_observations)
        inputs = Inputs(task.observations.feature_shapes())
        self.actor = make_network(network, "actor", inputs, task.actions.size)
        self.critic = make_network(network, "critic", inputs, 1)

    def init(self, key: Key, **numbers: Any) -> AgentState:
        hyper = init_hyper(self.config, numbers)
        actor_key, critic_key = jax.random.split(key)
        actor, critic = self.actor.init(actor_key), self.critic.init(critic_key)
        if not self.actions.discrete:
            actor = actor | {"log_std": jnp.full(self.actions.size, hyper["initial_log_std"])}
        return AgentState(
            actor=actor,
            critic=critic,
            actor_optimizer=init_optimizer(self.config, "actor", actor),
            critic_optimizer=init_optimizer(self.config, "critic", critic),
            normalizer=self.perception.init(),
            hyper=hyper,
            updates=jnp.zeros((), jnp.int32),
        )

    def act(
        self,
        state: AgentState,
        observation: Tree,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: Any = None,
        random: Any = False,
    ) -> tuple[Array, Carry]:
        features = self.perception.features(state.normalizer, observation)
        action = self.actor.step(state.actor, None, Inputs(features))[1]
        if key is not None:
            noise = draw_action_noise(self.actions, key, action.shape[:-1])
            action += noise if self.actions.discrete else jnp.exp(state.actor["log_std"]) * noise
            action = jnp.where(random, uniform_action(self.actions, noise), action)
        return self.actions.decode(action), carry

    def draw_noise(self, key: Key, batch: Transition) -> Array:
        return shuffled_orders(key, jnp.size(batch.reward), self.config.epochs)

    def update(
        self, state: AgentState, batch: Transition, key: Any = None, *, noise: Array | None = None
    ) -> tuple[AgentState, Metrics]:
        if jnp.ndim(batch.reward) != 2 or batch.valid is not None:
            raise ConfigError("ppo needs a whole rollout: [time, env] rows in order, with no `valid` mask")
        orders = self.draw_noise(key, batch) if noise is None else noise
        rows = jax.tree.map(lambda x: x.reshape(orders.shape[1], *x.shape[2:]), self._rows(state, batch))
        state, metrics = scan_minibatches(self._step, state, rows, orders, self.config.minibatch_size)
        # Only now, so that a rollout is acted and learnt under the same statistics.
        normalizer = self.perception.observe(state.normalizer, batch.observation)
        return state._replace(normalizer=normalizer, updates=state.updates + 1), jax.tree.map(
            jnp.mean, metrics
        )

    def _rows(self, state: AgentState, batch: Transition) -> _Rows:
        features = self.perception.features(state.normalizer, batch.observation)
        value = self._value(state.critic, features)
        advantage = advantages(
            jnp.asarray(batch.reward, float_dtype()) * state.hyper["reward_scale"],
            value,
            self._value(state.critic, self.perception.features(state.normalizer, batch.next_observation)),
            jnp.asarray(batch.terminated, bool),
            jnp.asarray(batch.truncated, bool),
            state.hyper["gamma"],
            state.hyper["gae_lambda"],
        )
        target = value + advantage
        if self.config.normalize_advantages and advantage.size > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std(ddof=1) + 1e-8)
        action = jnp.asarray(batch.action)
        return _Rows(features, action, self._score(state.actor, features, action)[0], advantage, target)

    def _step(self, state: AgentState, rows: _Rows, weight: Array) -> tuple[AgentState, Metrics]:
        def terms(loss: Array, params: Tree, **own: Any) -> LossTerms:
            action = self.actions.encode(rows.action)
            return LossTerms(loss, params, state.hyper, rows.features.vector, action, weight, **own)

        def critic_loss(critic: Tree) -> tuple[Array, Metrics]:
            value = self._value(critic, rows.features)
            own = terms(value_loss(value, rows.target, weight), critic, q=value[None], target=rows.target)
            return own_loss(self.config, "critic", own, {"value": weighted_mean(value, weight)})

        def actor_loss(actor: Tree) -> tuple[Array, Metrics]:
            log_prob, entropy = self._score(actor, rows.features, rows.action)
            log_ratio = log_prob - rows.log_prob
            surrogate = clipped_surrogate(log_ratio, rows.advantage, state.hyper.get("clip_range"))
            loss = weighted_mean(surrogate - state.hyper["entropy_weight"] * entropy, weight)
            kl = weighted_mean(jnp.expm1(log_ratio) - log_ratio, weight)
            metrics = {"entropy": weighted_mean(entropy, weight), "approximate_kl": kl}
            own = terms(loss, actor, target=rows.advantage, log_prob=log_prob)
            return own_loss(self.config, "actor", own, metrics)

        state, critic_metrics = descend(self.config, "critic", state, critic_loss)
        state, actor_metrics = descend(self.config, "actor", state, actor_loss)
        return state, critic_metrics | actor_metrics

    def _value(self, critic: Tree, features: Features) -> Array:
        return _output(self.critic, critic, features)[..., 0]

    def _score(self, actor: Tree, features: Features, action: Array) -> tuple[Array, Array]:
        """The log-probability of an executed action, and the policy's entropy."""
        output, encoded = _output(self.actor, actor, features), self.actions.encode(action)
        if self.actions.discrete:
            log_probs = jax.nn.log_softmax(output)
            return (log_probs * encoded).sum(-1), categorical_entropy(log_probs)
        log_std = jnp.broadcast_to(actor["log_std"], output.shape)
        log_prob = clipped_gaussian_log_prob(output, log_std, encoded, *self.actions.at_bounds(action))
        return self.actions.mask_fixed(log_prob).sum(-1), self.actions.mask_fixed(
            gaussian_entropy(log_std)
        ).sum(-1)


def ppo_agent(task: Solo, config: PPOConfig, network: NetworkConfig) -> Agent:
    ppo = _PPO(task, config, network)
    return Agent(
        ppo.init,
        ppo.act,
        ppo.update,
        draw_noise=ppo.draw_noise,
        policy_state=acting_part,
        window=config.rollout_length,
    )
