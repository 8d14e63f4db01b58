"""An env wrapper that hangs when a file tells it to, in whichever process the env lives."""

import ctypes
import os
import time
from pathlib import Path
from typing import Any

ORDERS = "HANG_ORDERS"  # the variable that names the folder of these files
WRAPPER = "env.wrappers=benchmarks.strikes.hanging:hangs_on_request"


def _deadlock() -> None:
    """No signal ends this wait, so Python never gets to run a handler."""
    lock = ctypes.create_string_buffer(64)
    ctypes.CDLL(None).pthread_mutex_lock(lock)
    ctypes.CDLL(None).pthread_mutex_lock(lock)


def hangs_on_request(env: Any) -> Any:
    """Replaces `step` in place, which suits Gymnasium's envs and PettingZoo's alike."""
    orders = Path(os.environ[ORDERS])
    step = env.step

    def step_or_hang(action: object) -> object:
        if (orders / "asleep").exists():
            (orders / "hanging").touch()
            time.sleep(3600)
        if (orders / "in C").exists():
            (orders / "hanging").touch()
            _deadlock()
        return step(action)

    env.step = step_or_hang
    return env
