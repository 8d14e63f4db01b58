"""One learner as an `Agent`."""

from typing import Any

import jax.numpy as jnp

from fnrl.agents.base import Agent, AgentState, Carry, Perception, acting_part, init_hyper
from fnrl.agents.experience import Experience, Noise, episode_starts, make_view
from fnrl.agents.learner import Learner, draw_action_noise
from fnrl.core.types import Key, Metrics, Transition, Tree
from fnrl.spaces.tasks import Solo


def solo_agent(task: Solo, learner: Learner) -> Agent:
    perception = Perception(task.observations, learner.config.normalize_observations)
    windows = learner.windows

    def init(key: Key, **numbers: Any) -> AgentState:
        hyper = init_hyper(learner.config, numbers)
        state = learner.init(key, hyper)
        return state._replace(normalizer=perception.init(), hyper=hyper, updates=jnp.zeros((), jnp.int32))

    def act(
        state: AgentState,
        observation: Tree,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: Any = None,
        random: Any = False,
    ) -> tuple[Tree, Carry]:
        features = perception.features(state.normalizer, observation)
        noise = None if key is None else draw_action_noise(task.actions, key, features.vector.shape[:-1])
        return learner.act(state, features, carry, noise, reward, random)

    def observe(state: AgentState, observation: Tree) -> AgentState:
        return state._replace(normalizer=perception.observe(state.normalizer, observation))

    def draw_noise(key: Key, batch: Transition) -> Noise:
        return learner.draw_noise(key, windows.check(batch, ()))

    def update(
        state: AgentState, batch: Transition, key: Any = None, *, noise: Noise | None = None
    ) -> tuple[AgentState, Metrics]:
        windows.check(batch, ())
        noise = draw_noise(key, batch) if noise is None else noise
        batch, returns = windows.prepare(batch, state.hyper)
        action = task.actions.encode(batch.action)
        view = make_view(
            learner.network,
            perception.features(state.normalizer, batch.observation),
            perception.features(state.normalizer, batch.next_observation),
            action,
            batch.reward,
            episode_starts(batch.terminated | batch.truncated) if windows.length else None,
        )
        critic_view = view._replace(action=learner.critic_action(action))
        experience = Experience(view, critic_view, windows.stored(action), returns)
        state, metrics = learner.learn(state, experience, noise)
        return state._replace(updates=state.updates + 1), metrics

    return Agent(
        init,
        act,
        update,
        initial_carry=learner.initial_carry,
        observe=observe,
        draw_noise=draw_noise,
        policy_state=acting_part,
        window=windows.size,
    )
