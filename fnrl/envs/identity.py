"""What tells one env from another where their settings cannot: two lambdas have one name."""

import functools
import hashlib
import types

import numpy as np
from pydantic import BaseModel, ConfigDict

from fnrl.envs.config import EnvConfig

_DEEPEST = 4  # levels of functions inside functions that are followed


class EnvIdentity(BaseModel):
    """It is stored with a run. A field is `None` where it is not known, and then it tells nothing apart.

    code        A digest of the factory and the wrappers that no name leads back to.
    trace       A few numbers that sum up a short play from a fixed seed, if the env repeats it.
    time_limit  The most steps of an episode that the env declares, counted as the agent counts them.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    code: str | None = None
    trace: list[float] | None = None
    time_limit: int | None = None

    def matches(self, other: "EnvIdentity") -> bool:
        if self.code and other.code and self.code != other.code:
            return False
        if self.time_limit and other.time_limit and self.time_limit != other.time_limit:
            return False
        if self.trace is None or other.trace is None:
            return True
        # Another machine rounds in another way.
        return len(self.trace) == len(other.trace) and np.allclose(self.trace, other.trace, 1e-3, 1e-4)


def _content(value: object, depth: int) -> object:
    """The names and plain values in a function. Its bytecode is left out: each Python has its own."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if depth == _DEEPEST:
        return None
    if isinstance(value, functools.partial):
        parts: object = (value.func, value.args, tuple(sorted(value.keywords.items())))
    elif isinstance(value, types.FunctionType) and "<" in value.__qualname__:
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        parts = (value.__code__, value.__defaults__, cells)
    elif isinstance(value, types.CodeType):
        parts = (value.co_names, tuple(constant for constant in value.co_consts if constant is not None))
    elif isinstance(value, tuple):
        return [_content(item, depth) for item in value]
    else:  # a list or a dict may be a log that the env writes to
        return getattr(value, "__qualname__", None)
    return _content(parts, depth + 1)


def code_digest(config: EnvConfig) -> str | None:
    functions = (config.factory, *(wrapper.name for wrapper in config.wrappers))
    contents = [content for function in functions if isinstance(content := _content(function, 0), list)]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16] if contents else None
