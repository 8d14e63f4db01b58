"""TD3 (Fujimoto et al., 2018). DDPG (Lillicrap et al., 2016) is one critic, no delay and no target noise."""

from typing import Any

import jax
import jax.numpy as jnp

from fnrl.agents.base import AgentState, Carry, descend
from fnrl.agents.config import TD3Config
from fnrl.agents.experience import Experience, Noise
from fnrl.agents.learner import Learner, is_due
from fnrl.agents.loss_terms import own_loss
from fnrl.agents.parts.distributions import ornstein_uhlenbeck, straight_through_gumbel
from fnrl.core.losses import weighted_mean
from fnrl.core.trees import take
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree, float_dtype
from fnrl.networks.network import View


class TD3(Learner[TD3Config]):
    def learn(self, state: AgentState, batch: Experience, noise: Noise) -> tuple[AgentState, Metrics]:
        next_action = self.target_action(state, batch.actor, noise.target)
        next_value = self.q_next(state.target_critic, batch, next_action).min(0)
        state, critic_metrics = self.step_critic(state, batch, next_value)

        first_critic = take(state.critic, slice(1))

        def actor_loss(actor: Tree) -> tuple[Array, Metrics]:
            output = self.actor_now(actor, batch.actor)
            action = self._squash(state.hyper, output, noise.actor)
            q = self.q_now(first_critic, batch, action)
            loss = weighted_mean(self.output_penalty(state.hyper, output) - q[0], batch.returns.weight)
            terms = self.terms(state, batch, loss, actor, state.critic)
            return own_loss(self.config, "actor", terms._replace(q=q, action=action), {})

        def step_actor() -> tuple[Tree, Tree, Metrics]:
            stepped, metrics = descend(self.config, "actor", state, actor_loss)
            return stepped.actor, stepped.actor_optimizer, metrics

        delay = self.config.policy_delay
        if delay == 1:
            actor, moments, actor_metrics = step_actor()
        else:
            step_actor = jax.jit(step_actor, inline=True)  # traced once, for its shapes and for `cond`
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step_actor)[2])
            due = is_due(state, delay)
            actor, moments, actor_metrics = jax.lax.cond(
                due, step_actor, lambda: (state.actor, state.actor_optimizer, zeros)
            )
            actor_metrics["actor_updated"] = due.astype(float_dtype())
        state = state._replace(actor=actor, actor_optimizer=moments)
        return self.move_targets(state, delay), critic_metrics | actor_metrics

    def target_action(self, state: AgentState, view: View, noise: Array) -> Array:
        action = self._squash(state.hyper, self.actor.next(state.target_actor, view), noise)
        if self.actions.discrete:
            return action
        bound = state.hyper["target_noise_clip"]
        return jnp.clip(action + jnp.clip(state.hyper["target_noise"] * noise, -bound, bound), -1, 1)

    def current_action(self, state: AgentState, view: View, noise: Array) -> Array:
        return self._squash(state.hyper, self.actor_now(state.actor, view), noise)

    def explore(self, hyper: Hyper, output: Array, carry: Carry, noise: Any) -> tuple[Array, Carry]:
        if self.actions.discrete:
            return output if noise is None else output + noise, carry
        action = self._squash(hyper, output, noise)
        if noise is None:
            return action, carry
        if "noise" not in carry:
            return action + hyper["noise_scale"] * noise, carry
        noise = ornstein_uhlenbeck(carry["noise"], noise, hyper["ou_theta"], hyper["noise_scale"])
        return action + noise, carry | {"noise": noise}

    def init(self, key: Key, hyper: Hyper) -> AgentState:
        state = super().init(key, hyper)
        return state._replace(target_actor=jax.tree.map(jnp.copy, state.actor))

    def initial_carry(self, *batch: int) -> Carry:
        carry = super().initial_carry(*batch)
        if self.config.noise == "ou" and not self.actions.discrete:
            carry["noise"] = jnp.zeros((*batch, self.actions.size), float_dtype())
        return carry

    def _squash(self, hyper: Hyper, output: Array, gumbel: Array) -> Array:
        if self.actions.discrete:
            return straight_through_gumbel(output, gumbel, hyper["gumbel_temperature"])
        return jnp.tanh(output) if self.config.action_output == "tanh" else 2 * jax.nn.softmax(output) - 1
