"""Envs that raise at an illegal action. Configs name them as `tests.masked_envs:Name`."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from pettingzoo import ParallelEnv

SEEN = Box(0, 1, (1,))


class Strict(gymnasium.Env):
    """Two of four actions are allowed, and the higher pays more. `place` says where the mask is."""

    action_space = Discrete(4, start=1)

    def __init__(self, place="info", stuck_at=None):
        self.place, self.stuck_at = place, stuck_at
        self.observation_space = (
            Dict(observation=SEEN, action_mask=MultiBinary(4)) if place == "observation" else SEEN
        )
        if place == "method":
            self.action_masks = lambda: self.mask.tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action - 1], f"{action} is illegal"
        reward = float(action - 1 == self.mask.nonzero()[0].max())
        self.time += 1
        observation, info = self.observe(over=self.time == 5)
        return observation, reward, self.time == 5, False, info

    def observe(self, over=False):
        self.mask = self.np_random.permutation(np.int8([0, 0, 1, 1])) * np.int8(
            not over and self.time != self.stuck_at
        )
        seen = np.float32([self.time / 5])
        if self.place == "observation":
            return {"observation": seen, "action_mask": self.mask}, {}
        return seen, {"action_mask": self.mask} if self.place == "info" else {}


class StrictTeam(ParallelEnv):
    """Three `Strict` agents on two sides."""

    metadata = {"name": "strict_team"}  # noqa: RUF012
    possible_agents = ("red_0", "red_1", "blue_0")

    def __init__(self, place="info", stuck_at=None):
        self.envs = {
            name: Strict(place, stuck_at if name == "red_1" else None) for name in self.possible_agents
        }

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return Strict.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.by_field([env.reset(seed=seed + index) for index, env in enumerate(self.envs.values())])

    def step(self, actions):
        results = self.by_field([env.step(actions[name]) for name, env in self.envs.items()])
        self.agents = [name for name in self.agents if not results[2][name]]
        return results

    def by_field(self, results):
        return tuple(dict(zip(self.envs, field, strict=True)) for field in zip(*results, strict=True))


class StrictJax:
    """It cannot raise, so it pays NaN for an illegal action."""

    observation_space, action_space = SEEN, Discrete(4)

    def __init__(self, stuck_at=-1):
        self.stuck_at = stuck_at

    def reset(self, key):
        return (jax.random.permutation(key, jnp.array([0, 0, 1, 1])), 0), jnp.zeros(1)

    def action_masks(self, state):
        return state[0] * (state[1] != self.stuck_at)

    def step(self, key, state, action):
        mask, time = state
        reward = jnp.where(mask[action] | (time == self.stuck_at), action / 4, jnp.nan)
        return (jax.random.permutation(key, mask), time + 1), jnp.ones(1), reward, time == 4, False


class Parts(gymnasium.Env):
    """One step. Each part of the action pays 1 for copying the observation's sign."""

    observation_space = Box(-1, 1, (1,))
    action_space = Dict(
        move=Box(-2, 2, (1,), np.float64),
        more=Tuple([Discrete(2, start=3), MultiBinary(2)]),
        dials=MultiDiscrete([[3, 2]], np.int16),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([2 * self.side - 1]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action["dials"].dtype == np.int16
        choices = [action["more"][0] - 3, *action["more"][1], *action["dials"][0]]
        reward = sum(choice == self.side for choice in choices) + action["move"][0] * (self.side - 0.5)
        return np.float32([0]), float(reward), True, False, {}
