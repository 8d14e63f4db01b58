"""The smallest task that needs hindsight."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Key
from fnrl.envs.builtin.drawing import Canvas

_SPEED = 0.1  # the largest move along each axis in a step


class Reach:
    """A point in the cube [-1, 1]^n has to come within `tolerance` of a goal. The action is its velocity.

    Each step costs 1, but for the one that succeeds and ends the episode.
    """

    def __init__(self, dimensions: int = 4, tolerance: float = 0.1, max_episode_steps: int = 50) -> None:
        self.dimensions = dimensions
        self.tolerance = tolerance
        self.max_episode_steps = max_episode_steps
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(-1, 1, (dimensions,)) for key in keys})
        self.action_space = spaces.Box(-1, 1, (dimensions,))

    def reset(self, key: Key) -> tuple[dict[str, Array], dict[str, Array]]:
        position, goal = jax.random.uniform(key, (2, self.dimensions), jnp.float32, -0.9, 0.9)
        state = {"position": position, "goal": goal, "time": jnp.zeros((), jnp.int32)}
        return state, self.observe(state)

    def step(self, key: Key, state: dict[str, Array], action: Array) -> tuple[Any, ...]:
        position = jnp.clip(state["position"] + _SPEED * action, -1, 1)
        state = state | {"position": position, "time": state["time"] + 1}
        reached = self.compute_terminated(position, state["goal"], {})
        reward = self.compute_reward(position, state["goal"], {})
        truncated = state["time"] >= self.max_episode_steps
        return state, self.observe(state), reward, reached, truncated, {"is_success": reached}

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: object) -> Array:
        return jnp.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.tolerance

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: object) -> Array:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def observe(self, state: dict[str, Array]) -> dict[str, Array]:
        position = state["position"]
        return {"observation": position, "achieved_goal": position, "desired_goal": state["goal"]}

    def render(self, state: dict[str, Array]) -> np.ndarray:
        """The first two axes."""
        canvas = Canvas(1.1)
        canvas.disc(np.resize(state["goal"], 2), self.tolerance, "indianred")
        canvas.disc(np.resize(state["position"], 2), 0.04, "black")
        return canvas.pixels()
