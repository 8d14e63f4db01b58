"""Envs that report success, allow one copy, share a simulator, hang or fail. A stored run names `Reach`."""

import ctypes
import os
import signal
import sys
import time

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box


class Reach(gymnasium.Env):
    """Seven steps of reward 1. An episode succeeds if it started above zero, and says how far it started."""

    observation_space = Box(-9, 9, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.position = self.np_random.uniform(-1, 1)
        self.time = 0
        return np.float32([self.position]), {}

    def step(self, action):
        self.time += 1
        self.position += float(action[0])
        info = {"is_success": self.start > 0, "above": float(self.start > 0), "time": self.time}
        return np.float32([self.position]), self.pay, False, self.time == 7, info | {"drift": self.position}


def reach(pay=1.0, pay_process_id=False):
    return Reach(os.getpid() if pay_process_id else pay)


class JaxReach:
    observation_space = Box(-9, 9, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, key):
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, key, time, action):
        time += 1
        # The reward shows what action the env was given.
        return time, time[None], self.pay * action[0], False, time == 7, {"success": time == 7, "time": time}


class Licensed(Reach):
    """At most `licences` copies may be live."""

    live = 0
    most_live = 0

    def __init__(self, licences=99):
        if Licensed.live == licences:
            raise RuntimeError("no licence is left")
        Licensed.live += 1
        Licensed.most_live = max(Licensed.most_live, Licensed.live)
        super().__init__()

    def close(self):
        Licensed.live -= 1


class OnlyOne(Reach):
    """As a robot: a second live copy is an error. `calls` lists what happened to all of them."""

    live = False
    calls = []  # noqa: RUF012

    def __init__(self):
        if OnlyOne.live:
            raise RuntimeError("the robot is in use")
        OnlyOne.live = True
        OnlyOne.calls.append("open")
        super().__init__()

    def reset(self, *, seed=None, options=None):
        OnlyOne.calls.append("reset")
        return super().reset(seed=seed)

    def step(self, action):
        OnlyOne.calls.append("step")
        return super().step(action)

    def close(self):
        OnlyOne.live = False


class SharedWorld(Reach):
    world = 0.0

    def reset(self, *, seed=None, options=None):
        SharedWorld.world = 0.0
        return super().reset(seed=seed)

    def step(self, action):
        SharedWorld.world += 1
        return np.float32([SharedWorld.world]), *super().step(action)[1:]


class BrokenForSome(Reach):
    """Pays NaN in episodes with one of these seeds, and raises on an action at a bound if it is `brittle`."""

    def __init__(self, seeds=(), brittle=False):
        super().__init__()
        self.seeds = seeds
        self.brittle = brittle

    def reset(self, *, seed=None, options=None):
        self.pay = np.nan if seed in self.seeds else 1.0
        return super().reset(seed=seed)

    def step(self, action):
        if self.brittle and abs(action[0]) == 1:
            raise RuntimeError("the arm hit its stop")
        return super().step(action)


class RefusesToStart(Reach):
    def __init__(self, refuses):
        super().__init__()
        self.refuses = refuses

    def reset(self, *, seed=None, options=None):
        if self.refuses:
            raise RuntimeError("the arm is not homed")
        return super().reset(seed=seed)


class Stuck(Reach):
    """At its 31st step it sends SIGTERM to the process `TRAINER`, and then fails as `HOW` says."""

    def __init__(self):
        super().__init__()
        self.steps = 0

    def step(self, action):
        self.steps += 1
        how = os.environ.get("HOW")
        if how == "exit" and self.steps == 31:
            sys.exit(0)
        if how and self.steps == 31:
            os.kill(int(os.environ["TRAINER"]), signal.SIGTERM)
            if how == "in C":
                lock = ctypes.create_string_buffer(64)
                ctypes.CDLL(None).pthread_mutex_lock(lock)
                ctypes.CDLL(None).pthread_mutex_lock(lock)
            while True:
                try:
                    time.sleep(1000)
                except BaseException:
                    if how != "swallowing":
                        raise
        return super().step(action)


class DiesInASave(Reach):
    """While the file `doomed` exists, its process is killed when it is asked for a snapshot."""

    def fnrl_snapshot(self):
        if os.path.exists("doomed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.float64([self.start, self.position, self.time]).tobytes()

    def fnrl_restore(self, snapshot):
        self.start, self.position, self.time = np.frombuffer(snapshot).tolist()
