"""Soft actor-critic (Haarnoja et al., 2018), and its form for discrete actions (Christodoulou, 2019)."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from fnrl.agents.base import AgentState, Carry, descend, step_network
from fnrl.agents.config import SACConfig
from fnrl.agents.experience import Experience, Noise
from fnrl.agents.learner import Learner
from fnrl.agents.loss_terms import own_loss
from fnrl.agents.parts.distributions import categorical_entropy, one_hot_argmax, squashed_gaussian
from fnrl.agents.parts.optimizer import init_optimizer
from fnrl.core import losses
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.networks.network import View


class SAC(Learner[SACConfig]):
    def learn(self, state: AgentState, batch: Experience, noise: Noise) -> tuple[AgentState, Metrics]:
        alpha = self.alpha(state)
        next_action, log_prob = self.sample(self.actor.next(state.actor, batch.actor), noise.target)
        next_q = self.q_next(state.target_critic, batch, next_action)
        state, critic_metrics = self.step_critic(state, batch, self.value(next_q, log_prob, alpha))

        def actor_loss(actor: Tree) -> tuple[Array, Metrics]:
            output = self.actor_now(actor, batch.actor)
            action, log_prob = self.sample(output, noise.actor)
            q, weight = self.q_now(state.critic, batch, action), batch.returns.weight
            each = self.output_penalty(state.hyper, output) - self.value(q, log_prob, alpha)
            terms = self.terms(state, batch, losses.weighted_mean(each, weight), actor, state.critic)
            metrics = {"entropy": losses.weighted_mean(self.entropy(log_prob), weight)}
            return own_loss(
                self.config, "actor", terms._replace(q=q, action=action, log_prob=log_prob), metrics
            )

        state, actor_metrics = descend(self.config, "actor", state, actor_loss)
        metrics = critic_metrics | actor_metrics | {"alpha": alpha}

        if state.log_alpha is not None:
            target = state.hyper.get("target_entropy", self.default_target_entropy())
            metrics["alpha_loss"], gradient = jax.value_and_grad(losses.temperature_loss)(
                state.log_alpha, metrics["entropy"], target
            )
            if batch.returns.weight is not None:  # an agent that is absent from every row has no entropy
                gradient *= batch.returns.weight.max()
            state, _ = step_network(self.config, "alpha", state, gradient)
        return self.move_targets(state), metrics

    def sample(self, output: Array, noise: Array) -> tuple[Array, Array]:
        """An action and its log-probability, in normalised units."""
        mean, log_std = jnp.split(output, 2, -1)
        action, log_prob = squashed_gaussian(mean, log_std, noise, self.config.tanh_epsilon)
        return action, self.actions.mask_fixed(log_prob).sum(-1)

    def value(self, q: Array, log_prob: Array, alpha: Array) -> Array:
        return losses.soft_value(q, log_prob, alpha)

    def entropy(self, log_prob: Array) -> Array:
        return -log_prob

    def default_target_entropy(self) -> float:
        return -float(self.actions.free.sum())

    def alpha(self, state: AgentState) -> Array:
        return state.hyper["alpha"] if state.log_alpha is None else jnp.exp(state.log_alpha)

    def actor_outputs(self) -> int:
        return 2 * self.actions.size

    def target_action(self, state: AgentState, view: View, noise: Array) -> Array:
        return self.sample(self.actor.next(state.actor, view), noise)[0]

    def current_action(self, state: AgentState, view: View, noise: Array) -> Array:
        return self.sample(self.actor_now(state.actor, view), noise)[0]

    def explore(self, hyper: Hyper, output: Array, carry: Carry, noise: Any) -> tuple[Array, Carry]:
        if noise is None:
            noise = jnp.zeros_like(output[..., : self.actions.size])
        return self.sample(output, noise)[0], carry

    def init(self, key: Key, hyper: Hyper) -> AgentState:
        state = super().init(key, hyper)
        if not self.config.tune_alpha or self.config.deterministic:
            return state
        log_alpha = jnp.log(hyper["alpha"])
        return state._replace(
            log_alpha=log_alpha, alpha_optimizer=init_optimizer(self.config, "alpha", log_alpha)
        )


class DiscreteSAC(SAC):
    """Critics give a value for every action, so expectations over the agent's own are exact."""

    critic_lists_actions = True

    def sample(self, output: Array, noise: Array) -> tuple[Array, Array]:
        """A one-hot sample, which only acting and other agents use, and every action's log-probability."""
        return one_hot_argmax(output + noise), jax.nn.log_softmax(output)

    def value(self, q: Array, log_prob: Array, alpha: Array) -> Array:
        return losses.expected_soft_value(q, log_prob, alpha)

    def entropy(self, log_prob: Array) -> Array:
        return categorical_entropy(log_prob)

    def default_target_entropy(self) -> float:
        return 0.5 * math.log(self.actions.size)

    def actor_outputs(self) -> int:
        return self.actions.size


class DeterministicSAC(SAC):
    """SAC's ablation: a tanh actor with a little clipped noise, and no entropy term."""

    def sample(self, output: Array, noise: Array) -> tuple[Array, Array]:
        return jnp.tanh(output) + jnp.clip(0.1 * noise, -0.25, 0.25), jnp.zeros_like(output[..., 0])

    def alpha(self, state: AgentState) -> Array:
        return jnp.zeros_like(state.hyper["alpha"])

    def actor_outputs(self) -> int:
        return self.actions.size
