"""`env.action_repeat`, `env.pixels` and `env.frame_stack` for a Gymnasium env. They wrap it in that order."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.envs.host.calling import returned_values
from fnrl.envs.host.rendering import off_screen, rendered_frame
from fnrl.envs.layers import Transparent
from fnrl.errors import require_extra
from fnrl.spaces.frames import first_stack, pushed, stacked_space
from fnrl.spaces.observations import Observations, split_keys


class ActionRepeat(gymnasium.Wrapper):
    """Sums the rewards of `count` steps, or of fewer if the episode ends."""

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        self._count = count

    def step(self, action: Tree) -> tuple[Any, ...]:
        total = 0.0
        for _ in range(self._count):
            observation, reward, terminated, truncated, info = returned_values(self.env.step(action), 5)
            total = total + np.asarray(reward, float)  # a narrower type would round the sum
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class Pixels(gymnasium.ObservationWrapper, Transparent):
    """The env's rendering, `side` pixels square. With `kept` keys, it joins those under the key `pixels`."""

    def __init__(self, env: gymnasium.Env, side: int, kept: Sequence[str]) -> None:
        super().__init__(env)
        require_extra("`env.pixels`", "video", "PIL")
        self._side = side
        self._kept = kept
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)
        if kept:
            _, hidden = split_keys(env.observation_space, kept)
            self.observation_space = spaces.Dict([("pixels", self.observation_space), *hidden.spaces.items()])

    def reset(self, **options: Any) -> tuple[Tree, Any]:
        with off_screen():
            return super().reset(**options)

    def observation(self, observation: Tree) -> Tree:
        from PIL import Image

        image = Image.fromarray(rendered_frame(self.env.render))
        pixels = np.asarray(image.resize((self._side, self._side), Image.Resampling.BOX))
        return {"pixels": pixels} | {key: observation[key] for key in self._kept} if self._kept else pixels


class FrameStack(gymnasium.Wrapper):
    """Gymnasium's own would stack one frame several times for an env that reuses its observation's array."""

    def __init__(self, env: gymnasium.Env, depth: int) -> None:
        super().__init__(env)
        self._depth = depth
        self._frames = Observations(env.observation_space)
        self._stack: Tree = None
        self.observation_space = stacked_space(env.observation_space, depth)

    def reset(self, **options: Any) -> tuple[Tree, Any]:
        frame, info = returned_values(self.env.reset(**options), 2)
        self._stack = first_stack(self._frames.cast(frame), self._depth, np)
        return self._stack, info

    def step(self, action: Tree) -> tuple[Any, ...]:
        frame, *rest = returned_values(self.env.step(action), 5)
        self._stack = pushed(self._stack, self._frames.cast(frame), np)
        return self._stack, *rest
