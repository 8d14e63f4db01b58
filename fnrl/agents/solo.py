"""Any algorithm as an `Agent` that plays alone: from the env's own units to a `Batch`, and back."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fnrl.agents.algorithm import MakeAlgorithm
from fnrl.agents.base import Agent, AgentState, Carry, acting_part, init_hyper
from fnrl.agents.parts import acting
from fnrl.agents.parts.assembly import InputShapes
from fnrl.agents.parts.batch import Batch, make_batch, network_inputs
from fnrl.agents.parts.noise import drawn_noise, target_noise_at, with_network_key
from fnrl.agents.parts.observations import ObservationPreprocessor
from fnrl.agents.parts.steps import TD_ERROR
from fnrl.agents.parts.windows import Prepared, prepare
from fnrl.core.types import Array, Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.networks.inputs import Step
from fnrl.networks.network import initial_memory
from fnrl.spaces.tasks import Solo


def solo_agent(task: Solo, make_algorithm: MakeAlgorithm) -> Agent:
    shapes = task.observations.feature_shapes()
    algorithm = make_algorithm(task.actions, InputShapes(shapes, shapes))
    parts = algorithm.parts
    windows = parts.windows
    preprocessor = ObservationPreprocessor(task.observations, parts.config.normalize_observations)

    def init(key: Key, **numbers: ArrayLike) -> AgentState:
        hyper = init_hyper(parts.config, numbers)
        state = algorithm.init(parts, key, hyper)
        return state._replace(normalizer=preprocessor.init(), hyper=hyper, updates=jnp.zeros((), jnp.int32))

    def initial_carry(*batch: int, critics: bool = False) -> Carry:
        carry = acting.initial_carry(parts, batch)
        if critics and parts.network.recurrent:
            carry[acting.CRITIC_MEMORY] = initial_memory(parts.network, (*batch, parts.config.critics))
        return carry

    def act(
        state: AgentState,
        observation: Tree,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: ArrayLike | None = None,
        random: ArrayLike = False,
    ) -> tuple[Array, Carry]:
        features = preprocessor.features(state.normalizer, observation)
        drawn = acting.draw(parts, key, features.vector.shape[:-1])
        return acting.act(parts, state, features, carry, drawn, reward, random)

    def observe(state: AgentState, observation: Tree) -> AgentState:
        return state._replace(normalizer=preprocessor.observe(state.normalizer, observation))

    def draw_noise(key: Key, batch: Transition) -> Tree:
        noise = algorithm.draw_noise(parts, key, windows.check(batch, ()))
        return with_network_key(noise, key) if parts.needs_key else noise

    def batch_of(state: AgentState, prepared: Prepared) -> Batch:
        window, returns, bootstrap_row = prepared
        next_observation = windows.at_bootstrap(window.next_observation, bootstrap_row)
        inputs = network_inputs(
            parts.network,
            windows,
            features=preprocessor.features(state.normalizer, window.observation),
            next_features=preprocessor.features(state.normalizer, next_observation),
            action=task.actions.encode(window.action),
            reward=window.reward,
            ended=window.terminated | window.truncated,
            bootstrap_row=bootstrap_row,
        )
        return make_batch(windows, inputs, window.action, returns)

    def update(
        state: AgentState,
        batch: Transition,
        key: Key | None = None,
        *,
        noise: Tree = None,
        weight: ArrayLike | None = None,
    ) -> tuple[AgentState, Metrics]:
        windows.check(batch, ())
        noise, network_key = drawn_noise(draw_noise, batch, key, noise, parts.needs_key)
        prepared = prepare(windows, batch, state.hyper, weight)
        noise = target_noise_at(noise, prepared.bootstrap_row)
        state, metrics = algorithm.update(parts, state, batch_of(state, prepared), noise, network_key)
        td_error = metrics.pop(TD_ERROR, None)
        if weight is not None and td_error is not None:
            metrics[TD_ERROR] = td_error.max(0) if windows.sequence_length else td_error
        return state._replace(updates=state.updates + 1), metrics

    def carry_with_critics(carry: Carry | None, batch: tuple[int, ...]) -> Carry:
        if not parts.network.recurrent:
            return {}
        if carry is not None and acting.CRITIC_MEMORY in carry:
            return carry
        # An ordinary carry holds only the actor's memory, which says all only at an episode's start.
        if carry is None or any(isinstance(x, jax.core.Tracer) or np.any(x) for x in carry.values()):
            raise ConfigError(
                "this agent's critics have memory: start each episode with "
                "`agent.initial_carry(critics=True)`, hand it on through `act`, and pass it as `carry=`"
            )
        return initial_carry(*batch, critics=True)

    def q(
        state: AgentState,
        observation: Tree,
        action: Tree,
        *,
        carry: Carry | None = None,
        reward: ArrayLike | None = None,
    ) -> Array:
        features = preprocessor.features(state.normalizer, observation)
        action = task.actions.encode(action)
        batch = features.vector.shape[:-1]
        if action.shape[:-1] != batch:
            raise ConfigError(f"observations have batch axes {batch}, but actions {action.shape[:-1]}")
        carry = carry_with_critics(carry, batch)
        step = acting.current_step(parts, state, features, carry, reward)
        _, output = acting.step_critics(parts, state, step, carry, action)
        return parts.q_values(output, action) / state.hyper["reward_scale"]

    def value(state: AgentState, observation: Tree) -> Array:
        step = Step(preprocessor.features(state.normalizer, observation))
        _, output = parts.critic.step(state.critic, None, step)
        return parts.head.value(output) / state.hyper["reward_scale"]

    agent = Agent(
        init,
        act,
        update,
        initial_carry=initial_carry,
        reset_carry=acting.reset_carry,
        observe=observe,
        draw_noise=draw_noise,
        policy_state=acting_part,
        window=windows.size,
    )
    return replace(agent, q=q) if algorithm.reads_actions else replace(agent, value=value)
