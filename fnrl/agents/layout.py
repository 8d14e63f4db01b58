"""The one builder of an `Agent`. A layout maps an algorithm over the env's agents: one, or several.

A layout's functions are an `Agent`'s, but for three. `init` gives only the networks and the normaliser,
`learn` is the algorithm's update on a prepared batch, and `expected_return` is in the scaled rewards' units.
"""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents.agent import MEMORY, TD_ERROR, Agent, RolloutLength
from fnrl.agents.multi_agent.team import TeamLayout
from fnrl.agents.single import SingleLayout
from fnrl.agents.transforms import reward_scaling
from fnrl.agents.transforms.augmentation import augment
from fnrl.agents.transforms.reward_scaling import scaled_hyper
from fnrl.algorithms.common.config import AgentConfig
from fnrl.algorithms.common.noise import drawn_noise, noise_and_key
from fnrl.algorithms.common.state import ENCODER, AgentState
from fnrl.algorithms.common.windows import prepare
from fnrl.algorithms.registry import REGISTRY
from fnrl.core.trees import take
from fnrl.core.types import Array, Hyper, Key, Metrics, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion
from fnrl.spaces.tasks import Team


def init_hyper(config: AgentConfig, numbers: dict[str, ArrayLike]) -> Hyper:
    """The traced hyperparameters: the config's, but for those in `numbers`."""
    known = (*sorted(config.numbers_in_use()), *config.extra)
    for name in numbers:
        if name not in known:
            raise ConfigError(f"`{name}` is not a numeric setting in use.{suggestion(name, known)}")
    return {name: jnp.array(value, float_dtype()) for name, value in (config.numbers() | numbers).items()}


def make_agent(layout: SingleLayout | TeamLayout) -> Agent:
    task, parts = layout.task, layout.algorithm.parts
    config, windows = parts.config, parts.windows

    def init(key: Key, **numbers: ArrayLike) -> AgentState:
        hyper = init_hyper(config, numbers)
        state = layout.init(key, hyper)._replace(hyper=hyper, updates=jnp.zeros((), jnp.int32))
        return reward_scaling.with_reward_statistics(state) if config.scales_rewards else state

    def draw_noise(key: Key, batch: Transition) -> Tree:
        shape = windows.check(batch, task.reward_shape)
        return noise_and_key(lambda key: layout.draw_noise(key, shape), key, parts.needs_key)

    def update(
        state: AgentState,
        batch: Transition,
        key: Key | None = None,
        *,
        noise: Tree = None,
        weight: ArrayLike | None = None,
        memory: Tree = None,
    ) -> tuple[AgentState, Metrics]:
        windows.check(batch, task.reward_shape)
        noise, shift_key, update_key = drawn_noise(draw_noise, batch, key, noise, parts.needs_key)
        present = batch.observation.present if isinstance(task, Team) else None
        prepared = augment(
            task, windows, prepare(windows, batch, scaled_hyper(state), weight, present), shift_key
        )
        state, info = layout.learn(state, prepared, noise, update_key, take(memory, None))

        metrics = dict(info.metrics)
        if info.carry is not None:
            metrics[MEMORY] = take(info.carry, 0)
        if weight is not None and info.td_error is not None:
            metrics[TD_ERROR] = info.td_error.max(0) if windows.sequence_length else info.td_error
        if windows.rollout_length:  # only now, so that a rollout is acted and learnt under one normaliser
            state = layout.observe(state, batch.observation)
        if config.scales_rewards:
            state, metrics = reward_scaling.after_update(
                config.normalize_rewards, state, batch.reward, metrics
            )
        return state._replace(updates=state.updates + 1), metrics

    def q(
        state: AgentState, observation: Tree, action: Tree, *, carry: Tree = None, reward: Tree = None
    ) -> Array:
        return (
            layout.expected_return(state, observation, action, carry, reward)
            / scaled_hyper(state)["reward_scale"]
        )

    def value(state: AgentState, observation: Tree, *, carry: Tree = None, reward: Tree = None) -> Array:
        return q(state, observation, None, carry=carry, reward=reward)

    def policy_state(state: AgentState) -> AgentState:
        network = REGISTRY[config.name].acts_with
        encoder = {ENCODER: state.auxiliary[ENCODER]} if parts.network.shared_encoder else {}
        part = AgentState(normalizer=state.normalizer, hyper=scaled_hyper(state), auxiliary=encoder)
        return part._replace(**{network: getattr(state, network)})

    agent = Agent(
        init,
        layout.act,
        update,
        initial_carry=layout.initial_carry,
        reset_carry=layout.reset_carry,
        draw_noise=draw_noise,
        policy_state=policy_state,
        window=RolloutLength(windows.rollout_length) if windows.rollout_length else windows.size,
    )
    if not windows.rollout_length:
        agent = replace(agent, observe=layout.observe)
    if config.scales_rewards:
        agent = replace(
            agent, observe_rewards=partial(reward_scaling.observe_rewards, config.normalize_rewards)
        )
    return replace(agent, q=q) if layout.algorithm.has_q else replace(agent, value=value)
