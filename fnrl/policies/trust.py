"""A run folder may come from a stranger, and using it calls the code that it names.

So that code is called only if the user asks for it, or has trained that run. For each run that they train,
a digest of its code and arguments is kept outside the folder, where a stranger's files cannot reach.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from fnrl.agents.own_algorithms import load_algorithm
from fnrl.config.schema import Config
from fnrl.errors import ConfigError
from fnrl.settings.secrets import variables_in
from fnrl.settings.user_code import names_code, reference_name
from fnrl.storage.policy_file import CODE, Description
from fnrl.storage.record import read_record

log = logging.getLogger("fnrl")
_HARMLESS = ("fnrl.envs.wrappers:select_observation", "fnrl.envs.wrappers:unit_actions")


class Code(NamedTuple):
    """What a key would have fnrl call, read or contact. `is_object` if the caller passed the thing itself."""

    key: str
    name: str
    arguments: object = None
    is_object: bool = False

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.name, self.arguments], default=repr).encode()).hexdigest()


def _code(key: str, target: Any, arguments: object = None) -> Iterator[Code]:
    if names_code(target) and reference_name(target) not in _HARMLESS:
        yield Code(key, reference_name(target), arguments, callable(target))


def env_code(config: Config) -> list[Code]:
    found: list[Code] = []
    named = {f"eval.envs.{name}": env for name, env in config.named_eval_envs.items()}
    for section, env in ({"env": config.env, "eval.env": config.eval_env} | named).items():
        found += _code(f"{section}.factory", env.factory, env.kwargs)
        if env.id and ":" in env.id and env.suite != "dataset":  # the module before the colon is imported
            found += _code(f"{section}.id", env.id, env.kwargs)
        for wrapper in env.wrappers:
            found += _code(f"{section}.wrappers", wrapper.name, wrapper.kwargs)
        arguments = [env.kwargs, *(wrapper.kwargs for wrapper in env.wrappers)]
        found += [Code(f"{section}.kwargs", f"${{{name}}}", env.id) for name in variables_in(arguments)]
    return found


def _agent_code(settings: Mapping[str, Any], keys: tuple[str, ...]) -> list[Code]:
    return [
        code
        for key in keys
        for code in _code(
            f"{'network' if key in ('actor', 'critic', 'memory') else 'agent'}.{key}",
            settings.get(key),
            settings.get("kwargs") if key in ("factory", "wrapper") else None,
        )
    ]


def training_code(config: Config) -> list[Code]:
    found = env_code(config) + _agent_code(dict(config.agent) | dict(config.network), CODE)
    found += [code for callback in config.train.callbacks for code in _code("train.callbacks", callback)]
    if config.log.wandb:
        found.append(Code("log.wandb", "Weights & Biases", config.log.wandb.plain()))
    return found


def _list_for(run_id: str) -> Path:
    return platformdirs.user_state_path("fnrl") / "trained" / hashlib.sha256(run_id.encode()).hexdigest()


def note_trained(run_id: str, config: Config) -> None:
    if code := training_code(config):
        try:
            _list_for(run_id).parent.mkdir(parents=True, exist_ok=True)
            with _list_for(run_id).open("a") as file:
                file.write("".join(f"{own.digest}\n" for own in code))
        except OSError as error:
            log.info("This run cannot be noted as yours, so using it will need `--trust`: %s", error)


def _trained_by_this_user(folder: Path) -> set[str]:
    with contextlib.suppress(OSError):
        if record := read_record(folder):
            return set(_list_for(record.run_id).read_text().split())
    return set()


def require_trust(code: list[Code], source: Path, trust: bool | None, folder: Path | None = None) -> None:
    """`True` trusts all, `False` nothing, and `None` what this user trained into `folder`."""
    if trust or not code:
        return
    known = _trained_by_this_user(folder or source) if trust is None else set()
    if unknown := {own.name: own.key for own in reversed(code) if own.digest not in known}:
        listed = ", ".join(f"`{name}` ({key})" for name, key in reversed(unknown.items()))
        why = (
            "you gave trust=False or --no-trust" if trust is False else "you have not trained it in this form"
        )
        raise ConfigError(
            f"{source} names {listed}. That could run any code, and {why}. If you trust it, pass trust=True "
            "or --trust. To use code of your own in its place, override those keys."
        )


def load_policy_code(path: Path, description: Description, keys: tuple[str, ...], trust: bool | None) -> None:
    """Asks for trust in the code under these keys, and then imports a user's algorithm."""
    require_trust(
        _agent_code(description["agent"] | description["network"], keys), path, trust, path.parent.parent
    )
    load_algorithm(description["agent"].get("name"))


def still_named(written: list[Code], used: list[Code], overrides: Mapping[str, object]) -> list[Code]:
    """Of a folder's `written` code, that which is `used` after the overrides, and that they do not name."""
    typed = repr(overrides)
    names = {own.name for own in used if not own.is_object and repr(own.name) not in typed}
    if any(key.startswith("log.wandb") for key in overrides):
        names.discard("Weights & Biases")
    return [own for own in written if own.name in names]
