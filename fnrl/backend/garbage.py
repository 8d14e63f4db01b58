"""Importing and tracing make objects that last, so collecting garbage then only delays the start."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """No later collection looks at what they made either, unless the process has had other work before."""
    is_fresh = "jax" not in sys.modules
    with gc_paused():
        yield
        if is_fresh:
            gc.freeze()
