"""mpe2's simple_spread-v4: `N` agents cover `N` landmarks without colliding."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Key
from fnrl.envs.builtin.drawing import Canvas

_DT, _DAMPING, _THRUST = 0.1, 0.25, 5.0
_DIAMETER, _CONTACT_FORCE, _CONTACT_MARGIN = 0.3, 100.0, 1e-3


class SpreadState(NamedTuple):
    position: Array
    velocity: Array
    landmarks: Array
    time: Array


class SimpleSpread:
    def __init__(
        self, N: int = 3, local_ratio: float = 0.5, max_cycles: int = 25, continuous_actions: bool = False
    ) -> None:
        self.local_ratio = local_ratio
        self.max_cycles = max_cycles
        self.continuous = continuous_actions
        self.names = [f"agent_{index}" for index in range(N)]
        self.others = np.array([[j for j in range(N) if j != i] for i in range(N)], int).reshape(N, N - 1)
        action = spaces.Box(0, 1, (5,)) if continuous_actions else spaces.Discrete(5)
        self.observation_space = dict.fromkeys(self.names, spaces.Box(-np.inf, np.inf, (6 * N,)))
        self.action_space = dict.fromkeys(self.names, action)
        self.state_space = spaces.Box(-np.inf, np.inf, (6 * N * N,))

    def reset(self, key: Key) -> tuple[SpreadState, dict[str, Array]]:
        position, landmarks = jax.random.uniform(key, (2, len(self.names), 2), minval=-1)
        state = SpreadState(position, jnp.zeros_like(position), landmarks, jnp.zeros((), jnp.int32))
        return state, self._by_name(self.observe(state))

    def step(self, key: Key, state: SpreadState, actions: dict[str, Array]) -> tuple[Any, ...]:
        action = jnp.stack([actions[name] for name in self.names])
        push = jnp.clip(action, 0, 1) if self.continuous else jax.nn.one_hot(action, 5)
        force = _THRUST * (push[:, 2::2] - push[:, 1::2])
        offset = self._to_others(state.position)
        distance = jnp.linalg.norm(offset, axis=-1, keepdims=True)
        overlap = _CONTACT_MARGIN * jax.nn.softplus((_DIAMETER - distance) / _CONTACT_MARGIN)
        force -= (_CONTACT_FORCE * overlap * offset / jnp.maximum(distance, 1e-12)).sum(1)
        # The position moves by the velocity from before this step's force.
        position = state.position + state.velocity * _DT
        state = SpreadState(
            position, state.velocity * (1 - _DAMPING) + force * _DT, state.landmarks, state.time + 1
        )

        uncovered = jnp.linalg.norm(state.landmarks[:, None] - position, axis=-1).min(1).sum()
        collisions = (jnp.linalg.norm(self._to_others(position), axis=-1) < _DIAMETER).sum(1)
        reward = -(1 - self.local_ratio) * uncovered - self.local_ratio * collisions
        flags = (dict.fromkeys(self.names, flag) for flag in (False, state.time >= self.max_cycles))
        return state, self._by_name(self.observe(state)), self._by_name(reward), *flags

    def observe(self, state: SpreadState) -> Array:
        others = self._to_others(state.position)
        silence = jnp.zeros_like(others)
        parts = (state.velocity, state.position, state.landmarks - state.position[:, None], others, silence)
        return jnp.concatenate([part.reshape(len(part), part[0].size) for part in parts], -1)

    def state(self, state: SpreadState) -> Array:
        return self.observe(state).ravel()

    def render(self, state: SpreadState) -> np.ndarray:
        canvas = Canvas(1.5)
        for position in state.position:
            canvas.disc(position, _DIAMETER / 2, "cornflowerblue")
        for landmark in state.landmarks:
            canvas.disc(landmark, 0.05, "dimgray")
        return canvas.pixels()

    def _to_others(self, position: Array) -> Array:
        return position[self.others] - position[:, None]

    def _by_name(self, rows: Array) -> dict[str, Array]:
        return dict(zip(self.names, rows, strict=True))
