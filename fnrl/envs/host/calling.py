"""Calls into a user's env, and says whose fault an exception is."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fnrl.core.types import Tree
from fnrl.errors import ConfigError, EnvError

Result = TypeVar("Result")

OLD_API = (
    "the env has the old Gym interface. `step` must return (observation, reward, terminated, truncated, "
    "info), and `reset(seed=...)` must return (observation, info)."
)


class EmptyMask(EnvError):
    """An action mask that leaves an agent no choice."""


class OldInterface(ConfigError):
    """It is raised beneath an env's wrappers too, and is then no exception of the env's own."""


def _env_error(error: BaseException) -> EnvError:
    lines = traceback.format_exception(type(error), error, getattr(error.__traceback__, "tb_next", None))
    what = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else "raised an exception"
    return EnvError(f"the env {what}:\n" + "".join(lines).rstrip())


def as_the_envs_fault(error: BaseException) -> ConfigError | EnvError:
    """For what a call of the env's own method has just raised."""
    if isinstance(error, EmptyMask):
        return EnvError(str(error))
    return error if isinstance(error, OldInterface) else _env_error(error)


def call_env(method: Callable[..., Result], *arguments: object, **keywords: object) -> Result:
    """Any other `BaseException` passes: it is the trainer's way to leave an env that hangs."""
    try:
        return method(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        raise as_the_envs_fault(error) from error


def returned_values(result: object, count: int) -> Sequence[Tree]:
    if not isinstance(result, tuple | list) or len(result) != count:
        raise OldInterface(OLD_API)
    return result


@contextlib.contextmanager
def exit_as_error() -> Iterator[None]:
    """An env's `sys.exit(0)` would otherwise end the trainer as if it had succeeded."""
    try:
        yield
    except SystemExit as error:
        raise _env_error(error) from error
