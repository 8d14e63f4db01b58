"""Envs that stored runs name. Their behaviour never changes."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Switches(gymnasium.Env):
    """Its action has binary, discrete and continuous parts."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Dict(
        dials=spaces.MultiDiscrete([2, 4, 3]), push=spaces.Box(-1, 1, (2,)), switches=spaces.MultiBinary(3)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), {}

    def step(self, action):
        self.time += 1
        reward = float(sum(np.sum(part) for part in action.values()))
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), reward, False, self.time == 7, {}
