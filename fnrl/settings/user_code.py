"""Finds the code that a `module:callable` setting names."""

import contextlib
import importlib
import importlib.util
import inspect
import operator
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from fnrl.errors import ConfigError


def reference_name(target: str | Callable[..., Any]) -> str:
    if isinstance(target, str):
        return target
    named = target if hasattr(target, "__qualname__") else type(target)
    return f"{named.__module__}:{named.__qualname__}"


def names_code(value: object) -> bool:
    """Whether a setting's value is a user's code, and not null or one of fnrl's own names."""
    return callable(value) or ":" in str(value)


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


def _refuse_standard_library(module: str | None, key: str) -> None:
    """Nothing there is an env or a network, but a downloaded config could make it open or run anything."""
    package = (module or "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return
    spec = importlib.util.find_spec(package)
    if spec is None:  # one of another platform's
        return
    # A user's own file may shadow a module of the standard library.
    if not spec.has_location or Path(str(spec.origin)).is_relative_to(sysconfig.get_path("stdlib")):
        raise ConfigError(
            f"{key}: `{module}` is part of Python's standard library, which a config may not call"
        )


def import_module(name: str, key: str) -> ModuleType:
    """Import a user's module, which may lie in the working directory."""
    importlib.invalidate_caches()
    _refuse_standard_library(name, key)
    try:
        with working_directory_importable():
            return importlib.import_module(name)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == name.partition(".")[0]
        hint = ". A module has to be installed, or lie in the working directory" if is_missing else ""
        raise ConfigError(f"{key}: cannot import `{name}`: {type(error).__name__}: {error}{hint}") from error


def resolve(target: str | Callable[..., Any], key: str) -> Callable[..., Any]:
    """The callable that a `module:callable` setting names."""
    if callable(target):
        return target
    module, _, attributes = target.partition(":")
    try:
        found = operator.attrgetter(attributes)(import_module(module, key))
    except AttributeError:
        raise ConfigError(f"{key}: `{module}` has no `{attributes}`") from None
    if not callable(found):
        raise ConfigError(f"{key}: `{target}` is not callable")
    if inspect.isroutine(found) or inspect.isclass(found):  # any module may have imported `os`
        _refuse_standard_library(found.__module__ or "builtins", key)  # a built-in method has no module
    return found
