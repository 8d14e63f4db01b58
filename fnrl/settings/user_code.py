"""Finds the code that a `module:callable` setting names."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from fnrl.errors import ConfigError


def reference_name(target: str | Callable[..., Any]) -> str:
    if isinstance(target, str):
        return target
    named = target if hasattr(target, "__qualname__") else type(target)
    return f"{named.__module__}:{named.__qualname__}"


@contextlib.contextmanager
def working_directory_importable() -> Iterator[None]:
    """Puts the working directory at the end of `sys.path`, and takes it off again."""
    directory = os.getcwd()
    if directory in sys.path:
        yield
        return
    sys.path.append(directory)
    try:
        yield
    finally:
        if directory in sys.path:
            sys.path.remove(directory)


def import_module(name: str, key: str) -> ModuleType:
    """Import a user's module, which may lie in the working directory."""
    importlib.invalidate_caches()
    try:
        with working_directory_importable():
            return importlib.import_module(name)
    except Exception as error:
        raise ConfigError(f"{key}: cannot import `{name}`: {type(error).__name__}: {error}") from error


def resolve(target: str | Callable[..., Any], key: str) -> Callable[..., Any]:
    """The callable that a `module:callable` setting names."""
    if callable(target):
        return target
    module, _, attributes = target.partition(":")
    found: object = import_module(module, key)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise ConfigError(f"{key}: `{module}` has no `{attributes}`")
        found = getattr(found, attribute)
    if not callable(found):
        raise ConfigError(f"{key}: `{target}` is not callable")
    return found
