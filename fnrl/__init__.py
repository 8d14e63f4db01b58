"""Reinforcement learning as pure JAX functions."""

import importlib.metadata
from typing import Any

import lazy_loader

from fnrl.backend.garbage import gc_paused

# Names load on first use, so that `fnrl --help` and env workers do not wait for flax.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.metadata.version("fnrl")
    with gc_paused():
        return _load(name)
