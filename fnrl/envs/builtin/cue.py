"""The smallest task that needs memory."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Key
from fnrl.envs.builtin.drawing import Canvas


class Cue:
    """The first observation shows -1 or +1. `delay` steps later, the reward is the action times it.

    The best return is 1. Without memory it is 0.
    """

    def __init__(self, delay: int = 5) -> None:
        self.delay = delay
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, key: Key) -> tuple[dict[str, Array], Array]:
        state = {"cue": jax.random.rademacher(key, (), jnp.float32), "time": jnp.zeros((), jnp.int32)}
        return state, self.observe(state)

    def step(self, key: Key, state: dict[str, Array], action: Array) -> tuple[Any, ...]:
        asked = state["time"] == self.delay
        state = state | {"time": state["time"] + 1}
        return state, self.observe(state), asked * state["cue"] * action[0], asked, False

    def observe(self, state: dict[str, Array]) -> Array:
        return jnp.stack([state["cue"] * (state["time"] == 0), state["time"] == self.delay])

    def render(self, state: dict[str, Array]) -> np.ndarray:
        """A dot for each step, and the cue above or below the first while it shows."""
        canvas, places = Canvas(1.3), np.linspace(-1, 1, self.delay + 1)
        for time, x in enumerate(places):
            canvas.disc((x, 0), 0.06, "black" if time == state["time"] else "lightgray")
        if state["time"] == 0:
            canvas.disc((-1, 0.6 * state["cue"]), 0.2, "indianred")
        return canvas.pixels()
