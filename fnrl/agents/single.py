"""The layout of a single agent: from the env's own units to a `Batch`, and back."""

from functools import partial

import jax
from jax.typing import ArrayLike

from fnrl.agents import acting
from fnrl.agents.transforms.observations import SoloPreprocessor
from fnrl.agents.transforms.shared_encoder import SharedEncoder
from fnrl.algorithms.common.batch import make_batch, network_inputs
from fnrl.algorithms.common.noise import target_noise_at
from fnrl.algorithms.common.parts import InputShapes, MakeAlgorithm
from fnrl.algorithms.common.state import AgentState, Carry, Info
from fnrl.algorithms.common.windows import Prepared
from fnrl.core.types import Array, Features, Hyper, Key, Tree
from fnrl.errors import ConfigError
from fnrl.networks.network import initial_memory
from fnrl.spaces.tasks import Solo


def _input_shapes(task: Solo, encoder: SharedEncoder | None) -> InputShapes:
    actor = task.actor_observations.feature_shapes()
    if encoder is not None:
        weights = jax.eval_shape(encoder.network.init, jax.random.key(0))
        actor = actor._replace(images=jax.eval_shape(encoder.network.apply, weights, actor.images))
    plain = SoloPreprocessor.of(task, normalized=False)
    return InputShapes(
        actor,
        jax.eval_shape(plain.for_critic, plain.init(), task.example_observation, actor),
        encoder=encoder and encoder.network,
    )


class SingleLayout:
    def __init__(
        self, task: Solo, make_algorithm: MakeAlgorithm, encoder: SharedEncoder | None = None
    ) -> None:
        self.task = task
        self.algorithm = make_algorithm(task.actions, _input_shapes(task, encoder))
        self.parts = self.algorithm.parts
        self.encoder = encoder
        self.preprocessor = SoloPreprocessor.of(task, self.parts.config.normalize_observations)

    def init(self, key: Key, hyper: Hyper) -> AgentState:
        networks_key, encoder_key = jax.random.split(key)
        state = self.algorithm.init(self.parts, networks_key, hyper)._replace(
            normalizer=self.preprocessor.init()
        )
        return state if self.encoder is None else self.encoder.added_to(state, encoder_key)

    def initial_carry(self, *batch: int, critics: bool = False) -> Carry:
        carry = acting.initial_carry(self.parts, batch)
        if critics and self.parts.network.recurrent:
            members = (self.parts.critic_count,) if self.algorithm.has_q else ()
            carry[acting.CRITIC_MEMORY] = initial_memory(self.parts.network, (*batch, *members))
        return carry

    def reset_carry(self, carry: Carry, done: Array) -> Carry:
        return acting.reset_carry(carry, done)

    def act(
        self,
        state: AgentState,
        observation: Tree,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: ArrayLike | None = None,
        random: ArrayLike = False,
    ) -> tuple[Array, Carry]:
        features = self._features(state, observation)
        drawn = acting.draw(self.parts, key, features.vector.shape[:-1])
        of_critics = None
        if acting.CRITIC_MEMORY in carry:
            of_critics = self.preprocessor.for_critic(state.normalizer, observation, features)
        return acting.act(self.algorithm, state, features, carry, drawn, reward, random, of_critics)

    def observe(self, state: AgentState, observation: Tree) -> AgentState:
        return state._replace(normalizer=self.preprocessor.observe(state.normalizer, observation))

    def draw_noise(self, key: Key, shape: tuple[int, ...]) -> Tree:
        return self.algorithm.draw_noise(self.parts, key, shape)

    def learn(
        self, state: AgentState, prepared: Prepared, noise: Tree, key: Key, memory: Tree
    ) -> tuple[AgentState, Info]:
        window, returns, bootstrap_row, next_action = prepared
        windows, encode = self.parts.windows, self.task.actions.encode
        next_observation = windows.at_bootstrap(window.next_observation, bootstrap_row)
        # An algorithm that makes many steps on one rollout applies a shared encoder itself, at each.
        encoder = None if windows.rollout_length else self.encoder
        next_features = self.preprocessor.features(state.normalizer, next_observation)
        next_features = next_features if encoder is None else encoder.encode(state, next_features)
        if next_action is not None:
            next_action = next_action._replace(action=encode(next_action.action))
        inputs_of = partial(
            network_inputs,
            self.parts.network,
            windows,
            action=encode(window.action),
            reward=window.reward,
            ended=window.terminated | window.truncated,
            bootstrap_row=bootstrap_row,
        )
        for_critic = partial(self.preprocessor.for_critic, state.normalizer)

        def update_on(state: AgentState, features: Features) -> tuple[AgentState, Info]:
            actor_inputs = inputs_of(features=features, next_features=next_features)
            critic_inputs = inputs_of(
                features=for_critic(window.observation, features),
                next_features=for_critic(next_observation, next_features),
            )
            batch = make_batch(windows, actor_inputs, window.action, returns)._replace(
                critic_inputs=critic_inputs, next_action=next_action, start=memory
            )
            assert self.algorithm.update
            return self.algorithm.update(self.parts, state, batch, target_noise_at(noise, bootstrap_row), key)

        features = self.preprocessor.features(state.normalizer, window.observation)
        return update_on(state, features) if encoder is None else encoder.around(update_on, state, features)

    def expected_return(
        self, state: AgentState, observation: Tree, action: Tree, carry: Tree, reward: Tree
    ) -> Array:
        features = self.preprocessor.for_critic(
            state.normalizer, observation, self._features(state, observation)
        )
        action = None if action is None else self.task.actions.encode(action)
        batch = features.vector.shape[:-1]
        if action is not None and action.shape[:-1] != batch:
            raise ConfigError(f"observations have batch axes {batch}, but actions {action.shape[:-1]}")
        if self.parts.network.recurrent and acting.CRITIC_MEMORY not in (carry or {}):
            raise ConfigError(
                "this agent's critics have memory: start each episode with "
                "`agent.initial_carry(critics=True)`, hand it on through `act`, and pass it as `carry=`"
            )
        step = acting.current_step(self.parts, state, features, carry or {}, reward)
        _, output = acting.step_critics(self.parts, state, step, carry or {}, action)
        return self.parts.expected_return(state, output, action)

    def _features(self, state: AgentState, observation: Tree) -> Features:
        features = self.preprocessor.features(state.normalizer, observation)
        return features if self.encoder is None else self.encoder.encode(state, features)
