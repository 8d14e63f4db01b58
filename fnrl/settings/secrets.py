"""Keeps what an env is given, such as an API key, from leaving the config that holds it."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fnrl.errors import ConfigError

_SECRET_WORD = re.compile(
    r"secret|token$|passw|passphrase|passcode|credential|cookie|bearer|licen[cs]e|key$"
    r"|^(pass|pw|pwd|pin|pat|otp|auth|authorization|login|session|dsn)$"
)
# A name cannot tell every secret, so text is shown only if it is a plain word, an id, a file or short.
_PLAIN = re.compile(
    r"[A-Za-z][A-Za-z_/-]{0,23}|[\w/-]{1,40}-v\d{1,2}|[\w./-]{1,60}\.[a-z]{2,4}|[\w.+-]{0,10}|.{0,6}"
)
_HIDDEN = re.compile(r"hidden-[0-9a-f]{8}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def is_secret_key(name: object) -> bool:
    words = re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower())
    return any(map(_SECRET_WORD.search, words))


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def hidden(value: Any, secret: bool = False) -> Any:
    """Keyword arguments, with a digest in place of each value that may be a secret."""
    if isinstance(value, Mapping):
        return {key: hidden(item, secret or is_secret_key(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(hidden(item, secret) for item in value)
    if isinstance(value, str):
        shown = bool(
            _HIDDEN.fullmatch(value) or _VARIABLE.fullmatch(value) or (not secret and _PLAIN.fullmatch(value))
        )
    else:
        shown = not secret or value is None or isinstance(value, bool)
    return value if shown else f"hidden-{digest(value)}"


def hidden_setting(key: str, value: Any) -> Any:
    """`hidden` for all that lies under a `kwargs`, in the value of a dotted key."""
    _, in_kwargs, inner = f".{key}.".partition(".kwargs.")
    if in_kwargs:
        return hidden(value, any(map(is_secret_key, inner.split("."))))
    if isinstance(value, Mapping):
        return {name: hidden_setting(str(name), item) for name, item in value.items()}
    return [hidden_setting("", item) for item in value] if isinstance(value, list) else value


def variables_in(value: object) -> Iterator[str]:
    """The environment variables that keyword arguments refer to."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from variables_in(item)
    elif isinstance(value, str) and (reference := _VARIABLE.fullmatch(value)):
        yield reference[1]


def with_variables(value: Any) -> Any:
    """Keyword arguments in which each `${NAME}` has become the text of that environment variable."""
    if isinstance(value, Mapping):
        return {key: with_variables(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(with_variables, value))
    for name in variables_in(value):
        if name not in os.environ:
            raise ConfigError(f"the config refers to the environment variable {name}, which is not set")
        return os.environ[name]
    return value
