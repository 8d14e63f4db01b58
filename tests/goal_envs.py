"""Small envs with goals, privileged keys or pictures. Configs name them as `tests.goal_envs:Name`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

GOALS = Dict({key: Box(-9, 9, (2,), np.float64) for key in ("observation", "achieved_goal", "desired_goal")})


class NoReward(gymnasium.Env):
    """A point that has to reach a goal. It crashes, for a penalty, if it strays too far to the right."""

    observation_space, action_space = GOALS, Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal, self.time = np.zeros(2), self.np_random.uniform(-1, 1, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.time = self.position + 0.4 * action, self.time + 1
        reached, crashed = np.linalg.norm(self.position - self.goal) < 0.3, self.position[0] > 0.8
        return self.observe(), reached - 1.0 - 5 * crashed, reached or crashed, self.time == 7, {}

    def observe(self):
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}


class NoTermination(NoReward):
    def compute_reward(self, achieved_goal, desired_goal, info):
        assert isinstance(achieved_goal, np.ndarray)
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.3) - 1.0


class Point(NoTermination):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        """As in gymnasium-robotics' mazes, a batch gets one answer."""
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.3)


class NeedsInfo(NoReward):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["effort"]


class Film(gymnasium.Env):
    """Random pictures, in episodes of random length. `secret` is the next reward."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = Dict({"picture": Box(0, 255, (8, 8), np.uint8), "secret": Box(0, 1, (1,))})
    action_space = Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = float(self.secret[0] - (action[0] - self.picture[0, 0] / 255) ** 2)
        return self.observe(), reward, self.np_random.random() < 0.08, self.np_random.random() < 0.08, {}

    def observe(self):
        self.picture = self.np_random.integers(0, 256, (8, 8), np.uint8)
        self.secret = self.np_random.random(1, np.float32)
        return {"picture": self.picture, "secret": self.secret}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.tile(self.picture.repeat(2, 0).repeat(2, 1)[..., None], 3)
