"""The errors that fnrl raises on purpose."""

import importlib.util
import os
import traceback


class ConfigError(ValueError):
    """A mistake in a command, config, env or stored file. The command line exits with 2."""


class TrainingError(RuntimeError):
    """A run that started and then failed. The command line exits with 1."""


def describe(error: Exception) -> str:
    """An exception from a user's code in one line, with the last place that is theirs."""
    libraries = (os.path.dirname(__file__) + os.sep, os.path.dirname(os.__file__) + os.sep, "<")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if "site-packages" not in f.filename and not f.filename.startswith(libraries)]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def missing_extra(purpose: str, extra: str) -> ConfigError:
    return ConfigError(
        f"{purpose} needs fnrl's `{extra}` extra. In a clone of fnrl, run: pip install '.[{extra}]'"
    )


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    if not all(importlib.util.find_spec(module) for module in modules):
        raise missing_extra(purpose, extra)


class EnvError(TrainingError):
    """An exception inside a user's env. The message holds their traceback."""


class Diverged(TrainingError):
    """Every run of a program met NaN or infinity."""


class FailedWithResult(TrainingError):
    """A command that failed in part. The command line still prints its `result`."""

    def __init__(self, message: str, result: str) -> None:
        super().__init__(message)
        self.result = result


def check_format(found: object, newest: int, what: str) -> None:
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise ConfigError(f"{what} has no valid format version")
    if found > newest:
        raise ConfigError(
            f"{what} has format version {found}, but this fnrl reads up to {newest}. Upgrade fnrl."
        )
