"""One agent's step in an env, and the carry that links its steps."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents.transforms.reward_scaling import scaled_hyper
from fnrl.algorithms.common.exploration import HELD, Draws
from fnrl.algorithms.common.parts import Algorithm, Parts
from fnrl.algorithms.common.state import AgentState, Carry
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, Features, Key, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.inputs import Step, memory_inputs
from fnrl.networks.network import initial_memory
from fnrl.spaces.masks import allowed_entries

CRITIC_MEMORY = "critic_memory"  # `[..., K, width]`, only in a carry that was asked to hold it


def initial_carry(parts: Parts, batch: tuple[int, ...]) -> Carry:
    shape = (*batch, parts.actions.size)
    carry = {}
    if parts.network.recurrent:
        carry["memory"] = initial_memory(parts.network, batch)
        if parts.network.previous_action:
            carry["action"] = jnp.zeros(shape, float_dtype())
    if (noise := parts.exploration.initial(batch)) is not None:
        carry["noise"] = noise
    return carry


def reset_carry(carry: Carry, done: Array) -> Carry:
    fresh = zero_where(carry, done)
    if isinstance(carry, dict) and isinstance(carry.get("noise"), dict) and HELD in carry["noise"]:
        fresh["noise"][HELD] = carry["noise"][HELD]
    return fresh


def draw(parts: Parts, key: Key | None, batch: tuple[int, ...]) -> tuple[Array, Draws] | None:
    """The random numbers of one step: the policy's noise, and whatever else exploration needs."""
    if key is None:
        return None
    if parts.exploration.draw is None:
        return parts.policy.noise(key, batch), {}
    policy_key, exploration_key = jax.random.split(key)
    return parts.policy.noise(policy_key, batch), parts.exploration.draw(exploration_key, batch)


def current_step(
    parts: Parts, state: AgentState, features: Features, carry: Carry, reward: ArrayLike | None
) -> Step:
    """What the networks read of this step. `reward` is the previous one, in the env's units."""
    scaled = None
    if parts.network.reads_reward:
        if reward is None:
            raise ConfigError("this agent's memory reads the previous reward: pass `reward=`, 0 at first")
        scaled = jnp.broadcast_to(reward * scaled_hyper(state)["reward_scale"], features.vector.shape[:-1])
    return Step(features, memory_inputs(parts.network, carry.get("action"), scaled))


def step_critics(
    parts: Parts, state: AgentState, step: Step, carry: Carry, action: Array | None
) -> tuple[Array | None, Array]:
    """The critics' memory after this step, and their output for `action`."""
    if parts.critic_count is None:
        return parts.critic.step(state.critic, carry.get(CRITIC_MEMORY), step)
    memory = jax.tree.map(lambda each: jnp.moveaxis(each, -2, 0), carry.get(CRITIC_MEMORY))
    memory, output = parts.critic.step(state.critic, memory, step, action)
    return jax.tree.map(lambda each: jnp.moveaxis(each, 0, -2), memory), output


def act(
    algorithm: Algorithm,
    state: AgentState,
    features: Features,
    carry: Carry,
    drawn: tuple[Array, Draws] | None,
    reward: ArrayLike | None,
    random: ArrayLike,
    critic_features: Features | None = None,
) -> tuple[Array, Carry]:
    """The env's action and the new carry. The action is deterministic when nothing was `drawn`.

    A carry that holds the critics' memory needs `critic_features`.
    """
    parts = algorithm.parts
    step = current_step(parts, state, features, carry, reward)
    acting = parts if drawn is None else algorithm.explorer(parts, drawn[1])
    memory, output = algorithm.act(acting, state, carry.get("memory"), step)
    changes = {"memory": memory}
    if drawn is None:
        action = parts.policy.mode(output)
    else:
        noise, draws = drawn
        action, changes["noise"] = parts.exploration.explore(
            output, noise, draws, carry.get("noise"), parts.scheduled(state.hyper, state.updates)
        )
        if features.action_mask is not None:
            noise = jnp.where(allowed_entries(features.action_mask, parts.actions), noise, -jnp.inf)
        action = jnp.where(random, parts.policy.uniform(noise), action)
    executed = parts.actions.decode(action)
    # Memory reads the action that the env gets, after clipping, because that is what replay holds.
    changes["action"] = action = parts.actions.encode(executed)
    if critic_features is not None:
        critic_step = step._replace(features=critic_features)
        changes[CRITIC_MEMORY], _ = step_critics(parts, state, critic_step, carry, action)
    return executed, {name: changes.get(name, value) for name, value in carry.items()}
