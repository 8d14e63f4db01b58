"""Gymnasium's Pendulum-v1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Key
from fnrl.envs.builtin.drawing import Canvas

_MAX_SPEED, _MAX_TORQUE, _DT = 8.0, 2.0, 0.05


class PendulumState(NamedTuple):
    angle: Array
    speed: Array
    time: Array


class Pendulum:
    def __init__(self, g: float = 10.0, max_episode_steps: int = 200) -> None:
        self.gravity = g
        self.max_episode_steps = max_episode_steps
        high = np.array([1, 1, _MAX_SPEED], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-_MAX_TORQUE, _MAX_TORQUE, (1,))

    def reset(self, key: Key) -> tuple[PendulumState, Array]:
        angle, speed = jax.random.uniform(key, (2,), minval=-1)
        state = PendulumState(jnp.pi * angle, speed, jnp.zeros((), jnp.int32))
        return state, self.observe(state)

    def step(self, key: Key, state: PendulumState, action: Array) -> tuple[Any, ...]:
        torque = jnp.clip(action[0], -_MAX_TORQUE, _MAX_TORQUE)
        from_upright = (state.angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
        cost = from_upright**2 + 0.1 * state.speed**2 + 0.001 * torque**2
        speed = state.speed + (1.5 * self.gravity * jnp.sin(state.angle) + 3 * torque) * _DT
        speed = jnp.clip(speed, -_MAX_SPEED, _MAX_SPEED)
        state = PendulumState(state.angle + speed * _DT, speed, state.time + 1)
        return state, self.observe(state), -cost, False, state.time >= self.max_episode_steps

    def observe(self, state: PendulumState) -> Array:
        return jnp.stack([jnp.cos(state.angle), jnp.sin(state.angle), state.speed])

    def render(self, state: PendulumState) -> np.ndarray:
        canvas = Canvas(1.3)
        canvas.rod((0, 0), (-np.sin(state.angle), np.cos(state.angle)), 0.16, "indianred")
        canvas.disc((0, 0), 0.04, "black")
        return canvas.pixels()
