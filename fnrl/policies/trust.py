"""The code that a config names. A run folder may come from a stranger, and using it calls that code."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config
from fnrl.config.sources import load_config
from fnrl.errors import ConfigError
from fnrl.settings.user_code import reference_name
from fnrl.storage.policy_file import ACTING_CODE, TRAINING_CODE

_HARMLESS = "fnrl.envs.wrappers:select_observation"


def _named(config: Config, agent_keys: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    for section, env in (("env", config.env), ("eval.env", config.eval_env)):
        yield f"{section}.factory", env.factory
        if not env.factory and env.id and ":" in env.id:
            yield f"{section}.id", env.id  # the module before the colon is imported
        for wrapper in env.wrappers:
            yield f"{section}.wrappers", wrapper.name
    for section, settings in (("agent", config.agent), ("network", config.network)):
        for key in agent_keys:
            yield f"{section}.{key}", getattr(settings, key, None)


def named_code(config: Config, training: bool) -> dict[str, str]:
    """For each `module:callable` that using the config would run, the first key that names it."""
    code: dict[str, str] = {}
    for key, target in _named(config, (*ACTING_CODE, *TRAINING_CODE) if training else ACTING_CODE):
        if isinstance(target, str) or callable(target):
            code.setdefault(reference_name(target), key)
    code.pop(_HARMLESS, None)
    return code


def not_typed(code: dict[str, str], overrides: Mapping[str, object]) -> dict[str, str]:
    """The user vouches for the code that their own overrides name."""
    typed = repr(overrides)
    return {name: key for name, key in code.items() if repr(name) not in typed}


def refuse_code(code: dict[str, str], source: object) -> None:
    if code:
        raise ConfigError(
            f"{source} names code, which is not called with trust=False or --no-trust: {_listed(code)}. "
            "To use an env of your own in its place, override those keys."
        )


def announce_code(code: dict[str, str], source: object) -> None:
    if code:
        logging.getLogger("fnrl").info("Calling the code that %s names: %s.", source, _listed(code))


def _listed(code: dict[str, str]) -> str:
    return ", ".join(f"`{name}` ({key})" for name, key in code.items())


def check_trust(folder: Path, config: Config, overrides: Mapping[str, Any], trust: bool | None) -> None:
    """Announces, or refuses, the code of `config` that the folder names and the caller did not."""
    of_the_folder = named_code(load_config(folder / "config.yaml"), training=False)
    code = {name: key for name, key in named_code(config, training=False).items() if name in of_the_folder}
    code = not_typed(code, overrides)
    if trust is False:
        refuse_code(code, folder)
    announce_code(code, folder)
