"""Envs that report `info`, misbehave, or start processes. Workers import them by name."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
from gymnasium.spaces import Box

from tests.toy_envs import ComingAndGoing, Counting

PLATFORMS_AT_IMPORT = os.environ.get("JAX_PLATFORMS")


class Reporting(Counting):
    """Gives `info`, and `distance`, which is the step number."""

    def __init__(self, info):
        super().__init__()
        self.info = info

    def step(self, action):
        return *super().step(action)[:4], {"distance": self.time, **self.info}


class ReportingTeam(ComingAndGoing):
    """`a` succeeds and leaves at step 2, `b` fails at 5, and `c` reports no success at 6."""

    def step(self, actions):
        *values, _ = super().step(actions)
        info = {name: {"distance": self.time} for name in values[0]}
        for name in info.keys() & {"a", "b"}:
            info[name]["is_success"] = name == "a"
        return *values, info | {"collisions": 7}


class SnapshottingTeam(ReportingTeam):
    def fnrl_snapshot(self):
        return f"{self.time} {' '.join(self.agents)}".encode()

    def fnrl_restore(self, snapshot):
        time, *self.agents = snapshot.decode().split()
        self.time = int(time)


class JaxReporting:
    """Three steps. `distance` is the step number, and only the last step is a success."""

    observation_space = Box(0, 3, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, key, time, action):
        time += 1
        info = {"success": time == 3, "distance": time, "position": jnp.zeros(2)}
        return time, jnp.full(1, time), 1.0, False, time == 3, info


class JaxReportingTeam:
    """`a` succeeds and leaves at step 1, and `b` fails at 3."""

    observation_space = dict.fromkeys("ab", Box(0, 3, (1,)))
    action_space = dict.fromkeys("ab", Box(-1, 1, (1,)))

    def reset(self, key):
        return jnp.int32(0), dict.fromkeys("ab", jnp.zeros(1))

    def step(self, key, time, actions):
        time += 1
        info = {name: {"is_success": time == 1, "distance": time} for name in "ab"} | {"collisions": 7}
        seen = dict.fromkeys("ab", jnp.full(1, time))
        terminated = {"a": time == 1, "b": time == 3}
        return time, seen, dict.fromkeys("ab", 1.0), terminated, dict.fromkeys("ab", False), info


class Troubled(Counting):
    """`trouble` strikes at this copy's step `at`."""

    def __init__(self, trouble, at=1):
        super().__init__()
        self.trouble = trouble
        self.left = at

    def step(self, action):
        self.left -= 1
        if self.left == 0:
            if self.trouble == "sys.exit":
                sys.exit(0)
            if self.trouble == "os._exit":
                os._exit(0)
            if self.trouble == "SIGKILL":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.trouble == "unpack":
                _, _, _, _, _ = range(4)
        return super().step(action)


class Simulating(Counting):
    """Starts a simulator process, and writes both ids to `pids`. It hangs in the method `hangs_in`."""

    def __init__(self, start="subprocess", hangs_in=None):
        super().__init__()
        self.hangs_in = hangs_in
        if start == "subprocess":
            self.simulator = subprocess.Popen(["sleep", "120"])
        else:
            self.simulator = multiprocessing.get_context(start).Process(target=time.sleep, args=(120,))
            self.simulator.start()
        Path("pids").write_text(f"{os.getpid()} {self.simulator.pid}")
        Path("platforms").write_text(str(PLATFORMS_AT_IMPORT))

    def step(self, action):
        self._hang("step")
        return super().step(action)

    def close(self):
        self._hang("close")
        self.simulator.terminate()
        if isinstance(self.simulator, subprocess.Popen):
            code = self.simulator.wait()
        else:
            self.simulator.join()
            code = self.simulator.exitcode
        Path("simulator's exit code").write_text(str(code))

    def _hang(self, method):
        if method == self.hangs_in:
            Path("hanging").touch()
            while True:
                ctypes.PyDLL(None).sleep(120)  # holds the GIL, as a simulator's C code may
