"""Small envs with known behaviour. Configs name them as `tests.toy_envs:Name`."""

import os
import signal

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

from fnrl.envs.builtin.cue import Cue


class Counting(gymnasium.Env):
    """Shows the step number, pays `reward` at each step, and ends after `length` of them."""

    def __init__(self, length=3, terminates=False, reward=1, width=1):
        self.observation_space, self.action_space = Box(0, np.inf, (width,), np.float64), Box(10, 12, (1,))
        self.length, self.terminates, self.reward = length, terminates, reward
        self.array = np.zeros(width)  # overwritten at every step, as some envs do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert isinstance(action, np.ndarray)
        assert self.action_space.contains(action), action
        self.time += 1
        last = self.time == self.length
        return self.observe(), self.reward, last and self.terminates, last and not self.terminates, {}

    def observe(self):
        self.array[:] = self.time
        return self.array


class Walk(gymnasium.Env):
    """A noisy walk with episodes of random length. `trouble` strikes at this copy's step `at`."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def __init__(self, trouble=None, at=0, offset=0.0):
        self.trouble, self.at, self.offset, self.steps = trouble, at, offset, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=2)
        return self.position + self.offset, {}

    def step(self, action):
        self.steps += 1
        self.position = 0.9 * self.position + action + 0.1 * self.np_random.normal(size=2)
        observation, reward = self.position + self.offset, -float(self.position[0] ** 2)
        # A file switches the trouble off, so that the same config can go on afterwards.
        if self.steps == self.at and not os.path.exists("mended"):
            if self.trouble == "raise":
                raise RuntimeError("the simulator fell over")
            if self.trouble == "exit":
                os._exit(3)
            if self.trouble in ("SIGINT", "SIGTERM"):
                os.kill(os.getpid(), getattr(signal, self.trouble))
            observation = observation * np.nan if self.trouble == "nan observation" else observation
            reward = np.nan if self.trouble == "nan reward" else reward
        return observation, reward, self.np_random.random() < 0.03, self.np_random.random() < 0.03, {}


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class GlobalWalk(Walk):
    """Uses NumPy's global generator."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(action + np.random.normal())


class KeyKeeper:
    """A JAX env that keeps a key in its state."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, key):
        return {"key": key, "time": 0}, np.zeros(1)

    def step(self, key, state, action):
        following, own = jax.random.split(state["key"])
        return (
            {"key": following, "time": state["time"] + 1},
            jax.random.uniform(own, (1,)),
            1,
            0,
            state["time"] > 6,
        )


class Snapshotting(gymnasium.Env):
    """Counts steps across episodes, so only its own snapshot can restore it."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(-1, 1, (1,))
    total = 0

    def reset(self, *, seed=None, options=None):
        return np.array([self.total / 100]), {}

    def step(self, action):
        self.total += 1
        return np.array([self.total / 100]), float(action[0]), False, False, {}

    def fnrl_snapshot(self):
        return str(self.total).encode()

    def fnrl_restore(self, snapshot):
        self.total = int(snapshot)


class OldApi(Counting):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class Spaces(gymnasium.Env):
    """Random observations from any space. It insists on actions that its space contains."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert isinstance(action, np.ndarray | np.integer), type(action)
        assert action.dtype == self.action_space.dtype
        assert self.action_space.contains(action), action
        self.time += 1
        return self.observation_space.sample(), np.array([1]), False, np.bool_(self.time == 4), {}


def unbounded():
    return Spaces(Box(0, 1, (2,)), Box(-np.inf, np.inf, (2,)))


class Picture(gymnasium.Env):
    """One step: is the bright half of the picture on the left or the right?"""

    observation_space = Dict({"picture": Box(0, 255, (8, 8, 3), np.uint8), "vector": Box(0, 1, (1,))})
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        picture = self.np_random.integers(0, 60, (8, 8, 3), np.uint8)
        picture[:, 4 * self.side : 4 * self.side + 4] += 190
        self.observation = {"picture": picture, "vector": np.float32([0.5])}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.side), True, False, {}


class ComingAndGoing(ParallelEnv):
    """`a` terminates at step 2, `b` is truncated at 5, and `c` appears at 3 and is truncated at 6."""

    metadata = {"name": "coming_and_going"}  # noqa: RUF012
    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return Box(0, 10, (1,))

    def action_space(self, agent):
        return {"a": Box(0, 1, (2,)), "b": Box(5, 6, (2,)), "c": Discrete(3, start=1)}[agent]

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "b"]
        return {name: np.float32([0]) for name in self.agents}, {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(name).contains(action) for name, action in actions.items())
        self.time += 1
        names = self.agents + ["c"] * (self.time == 3)
        terminated = {name: (name, self.time) == ("a", 2) for name in names}
        truncated = {name: (name, self.time) in (("b", 5), ("c", 6)) for name in names}
        self.agents = [name for name in names if not terminated[name] and not truncated[name]]
        return (
            {n: np.float32([self.time]) for n in names},
            dict.fromkeys(names, self.time),
            terminated,
            truncated,
            {},
        )

    def state(self):
        return np.float32([self.time, 1])


class TeamCue:
    """A JAX env: each of two agents has a cue of its own to remember."""

    def __init__(self, delay):
        self.cue, names = Cue(delay), ("left", "right")
        self.observation_space = dict.fromkeys(names, self.cue.observation_space)
        self.action_space = dict.fromkeys(names, self.cue.action_space)

    def reset(self, key):
        return self._by_field([self.cue.reset(own) for own in jax.random.split(key)])

    def step(self, key, state, actions):
        return self._by_field([self.cue.step(key, state[name], actions[name]) for name in self.action_space])

    def _by_field(self, results):
        return tuple(dict(zip(self.action_space, field, strict=True)) for field in zip(*results, strict=True))
