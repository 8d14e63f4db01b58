"""Any algorithm as an `Agent` that plays alone: from the env's own units to a `Batch`, and back."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents import acting
from fnrl.agents.agent import MEMORY, TD_ERROR, Agent, acting_part, init_hyper
from fnrl.agents.transforms.augmentation import augment
from fnrl.agents.transforms.observations import SoloPreprocessor
from fnrl.agents.transforms.shared_encoder import SharedEncoder
from fnrl.algorithms.common.batch import make_batch, network_inputs
from fnrl.algorithms.common.noise import drawn_noise, noise_and_key, target_noise_at
from fnrl.algorithms.common.parts import InputShapes, MakeAlgorithm
from fnrl.algorithms.common.state import AgentState, Carry, Info
from fnrl.algorithms.common.value_scale import as_return
from fnrl.algorithms.common.windows import Prepared, prepare
from fnrl.algorithms.registry import REGISTRY
from fnrl.core.trees import take
from fnrl.core.types import Array, Features, Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.networks.network import initial_memory
from fnrl.spaces.tasks import Solo


def _input_shapes(task: Solo, encoder: SharedEncoder | None) -> InputShapes:
    actor = task.actor_observations.feature_shapes()
    if encoder is not None:
        weights = jax.eval_shape(encoder.network.init, jax.random.key(0))
        actor = actor._replace(images=jax.eval_shape(encoder.network.apply, weights, actor.images))
    plain = SoloPreprocessor.of(task, normalized=False)
    return InputShapes(actor, jax.eval_shape(plain.for_critic, plain.init(), task.example_observation, actor))


def solo_agent(task: Solo, make_algorithm: MakeAlgorithm, encoder: SharedEncoder | None = None) -> Agent:
    algorithm = make_algorithm(task.actions, _input_shapes(task, encoder))
    parts = algorithm.parts
    windows = parts.windows
    preprocessor = SoloPreprocessor.of(task, parts.config.normalize_observations)

    def actor_features(state: AgentState, observation: Tree) -> Features:
        features = preprocessor.features(state.normalizer, observation)
        return features if encoder is None else encoder.encode(state, features)

    def critic_features(state: AgentState, observation: Tree) -> Features:
        return preprocessor.for_critic(state.normalizer, observation, actor_features(state, observation))

    def init(key: Key, **numbers: ArrayLike) -> AgentState:
        hyper = init_hyper(parts.config, numbers)
        if encoder is None:
            state = algorithm.init(parts, key, hyper)
        else:
            networks_key, encoder_key = jax.random.split(key)
            state = encoder.added_to(algorithm.init(parts, networks_key, hyper), encoder_key)
        return state._replace(normalizer=preprocessor.init(), hyper=hyper, updates=jnp.zeros((), jnp.int32))

    def initial_carry(*batch: int, critics: bool = False) -> Carry:
        carry = acting.initial_carry(parts, batch)
        if critics and parts.network.recurrent:
            members = (parts.critic_count,) if algorithm.has_q else ()
            carry[acting.CRITIC_MEMORY] = initial_memory(parts.network, (*batch, *members))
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
        features = actor_features(state, observation)
        drawn = acting.draw(parts, key, features.vector.shape[:-1])
        of_critics = critic_features(state, observation) if acting.CRITIC_MEMORY in carry else None
        return acting.act(algorithm, state, features, carry, drawn, reward, random, of_critics)

    def observe(state: AgentState, observation: Tree) -> AgentState:
        return state._replace(normalizer=preprocessor.observe(state.normalizer, observation))

    def draw_noise(key: Key, batch: Transition) -> Tree:
        rows = windows.check(batch, ())
        return noise_and_key(lambda key: algorithm.draw_noise(parts, key, rows), key, parts.needs_key)

    def learn(
        state: AgentState, prepared: Prepared, noise: Tree, key: Key, memory: Tree
    ) -> tuple[AgentState, Info]:
        window, returns, bootstrap_row, next_action = prepared
        next_observation = windows.at_bootstrap(window.next_observation, bootstrap_row)
        next_features = actor_features(state, next_observation)
        if next_action is not None:
            next_action = next_action._replace(action=task.actions.encode(next_action.action))
        inputs_of = partial(
            network_inputs,
            parts.network,
            windows,
            action=task.actions.encode(window.action),
            reward=window.reward,
            ended=window.terminated | window.truncated,
            bootstrap_row=bootstrap_row,
        )

        def update_on(state: AgentState, features: Features) -> tuple[AgentState, Info]:
            actor_inputs = inputs_of(features=features, next_features=next_features)
            batch = make_batch(windows, actor_inputs, window.action, returns)._replace(
                next_action=next_action, start=take(memory, None)
            )
            if task.critic_only:
                critic_inputs = inputs_of(
                    features=preprocessor.for_critic(state.normalizer, window.observation, features),
                    next_features=preprocessor.for_critic(state.normalizer, next_observation, next_features),
                )
                batch = batch._replace(critic_inputs=critic_inputs)
            return algorithm.update(parts, state, batch, noise, key)

        features = preprocessor.features(state.normalizer, window.observation)
        return update_on(state, features) if encoder is None else encoder.around(update_on, state, features)

    def update(
        state: AgentState,
        batch: Transition,
        key: Key | None = None,
        *,
        noise: Tree = None,
        weight: ArrayLike | None = None,
        memory: Tree = None,
    ) -> tuple[AgentState, Metrics]:
        windows.check(batch, ())
        noise, shift_key, update_key = drawn_noise(draw_noise, batch, key, noise, parts.needs_key)
        prepared = augment(task, windows, prepare(windows, batch, state.hyper, weight), shift_key)
        state, info = learn(
            state, prepared, target_noise_at(noise, prepared.bootstrap_row), update_key, memory
        )
        metrics = dict(info.metrics)
        if info.carry is not None:
            metrics[MEMORY] = take(info.carry, 0)
        if weight is not None and info.td_error is not None:
            metrics[TD_ERROR] = info.td_error.max(0) if windows.sequence_length else info.td_error
        return state._replace(updates=state.updates + 1), metrics

    def carry_with_critics(carry: Carry | None) -> Carry:
        if not parts.network.recurrent:
            return {}
        if carry is None or acting.CRITIC_MEMORY not in carry:
            raise ConfigError(
                "this agent's critics have memory: start each episode with "
                "`agent.initial_carry(critics=True)`, hand it on through `act`, and pass it as `carry=`"
            )
        return carry

    def q(
        state: AgentState,
        observation: Tree,
        action: Tree,
        *,
        carry: Carry | None = None,
        reward: ArrayLike | None = None,
    ) -> Array:
        features = critic_features(state, observation)
        action = task.actions.encode(action)
        batch = features.vector.shape[:-1]
        if action.shape[:-1] != batch:
            raise ConfigError(f"observations have batch axes {batch}, but actions {action.shape[:-1]}")
        carry = carry_with_critics(carry)
        step = acting.current_step(parts, state, features, carry, reward)
        _, output = acting.step_critics(parts, state, step, carry, action)
        return parts.q_values(output, action) / state.hyper["reward_scale"]

    def value(
        state: AgentState, observation: Tree, *, carry: Carry | None = None, reward: ArrayLike | None = None
    ) -> Array:
        features = critic_features(state, observation)
        carry = carry_with_critics(carry)
        step = acting.current_step(parts, state, features, carry, reward)
        _, output = acting.step_critics(parts, state, step, carry, None)
        return as_return(state.critic, parts.head.value(output)) / state.hyper["reward_scale"]

    agent = Agent(
        init,
        act,
        update,
        initial_carry=initial_carry,
        reset_carry=acting.reset_carry,
        observe=observe,
        draw_noise=draw_noise,
        policy_state=partial(acting_part, REGISTRY[parts.config.name].acts_with),
        window=windows.size,
    )
    return replace(agent, q=q) if algorithm.has_q else replace(agent, value=value)
