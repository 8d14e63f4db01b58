"""Finds the code that a `module:callable` setting names."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from fnrl.errors import ConfigError


def reference_name(target: str | Callable[..., Any]) -> str:
    if isinstance(target, str):
        return target
    named = target if hasattr(target, "__qualname__") else type(target)
    return f"{named.__module__}:{named.__qualname__}"


def import_module(name: str, key: str) -> Any:
    """Import a user's module, which may lie in the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ConfigError(f"{key}: cannot import `{name}`: {type(error).__name__}: {error}") from error


def resolve(target: Any, key: str) -> Callable[..., Any]:
    """The callable that a `module:callable` setting names."""
    if callable(target):
        return target
    module, _, attributes = target.partition(":")
    found = import_module(module, key)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise ConfigError(f"{key}: `{module}` has no `{attributes}`")
        found = getattr(found, attribute)
    if not callable(found):
        raise ConfigError(f"{key}: `{target}` is not callable")
    return found
