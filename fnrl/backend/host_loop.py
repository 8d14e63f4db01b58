"""How the host driver waits for the device and shares cores with env workers, and which arrays it joins."""

import contextlib
import os
import time

import jax

from fnrl.backend.cpu_threads import cores
from fnrl.core.types import Array

_LONGEST_POLL = 0.002  # seconds


def small_leaf_size() -> int:
    """In entries. Copying an array of this size costs less than passing it to a compiled call by itself."""
    return 600 if jax.default_backend() == "cpu" else 2**18


def has_a_spare_core(one_thread_works: bool) -> bool:
    """While an action is chosen. An on-policy agent runs no update beside that, which would want the core."""
    return one_thread_works and hasattr(os, "sched_yield") and cores() > 1 and jax.device_count() == 1


def let_the_trainer_go_first() -> None:
    """For an env worker. Linux would wake it onto the trainer's core before the others have their actions."""
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:  # any other policy is the user's choice
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def poll(array: Array) -> None:
    """Staying awake keeps XLA's threads off this core. Waking an idle one takes up to half an update."""
    deadline = time.perf_counter() + _LONGEST_POLL
    while not array.is_ready() and time.perf_counter() < deadline:  # type: ignore[attr-defined]
        os.sched_yield()
