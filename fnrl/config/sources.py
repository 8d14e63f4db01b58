"""Finds a config (a preset, a file, a run folder or a dict) and applies overrides to it."""

import functools
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fnrl.config.given import without_defaults
from fnrl.config.presets import presets
from fnrl.config.schema import SECTIONS, Config, dotted_keys, keys_of_other_agents, parse_config
from fnrl.config.yaml_text import MOST_DEPTH, parse_yaml, read_yaml
from fnrl.errors import ConfigError
from fnrl.settings.base import refuse_env_instance, suggestion
from fnrl.settings.parts import refuse_idle_keys
from fnrl.settings.secrets import hidden_setting
from fnrl.storage.migrations import upgraded
from fnrl.storage.migrations.config import CHAIN

Source = str | os.PathLike[str] | Mapping[str, Any]


def locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if os.path.exists(path) and not path.is_dir():
        return path
    if os.path.isfile(path / "config.yaml"):
        return path / "config.yaml"
    if str(source) in presets():
        return presets()[str(source)]
    raise ConfigError(
        f"`{source}` is not a config file, or a preset in `fnrl list`.{suggestion(path.stem, presets())}"
    )


def split_overrides(words: Sequence[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for word in words:
        key, equals, text = (part.strip() for part in word.partition("="))
        if not equals or not key or not text:
            raise ConfigError(f"`{word}` should be written key=value")
        if key in overrides:
            raise ConfigError(f"`{key}` is given twice")
        overrides[key] = text
    return overrides


def parse_override(key: str, text: str) -> Any:
    kind = key.removeprefix("eval.")  # the keys of `eval.env` are typed as those of `env`
    if (
        kind in ("env.id", "env.factory", "train.init_from", "replay.data")
        and text != "null"
        and text[0] not in "'\""
    ):
        return text
    if kind in ("env.wrappers", "env.action_bounds") and text != "null" and text[0] not in "[{":
        text = f"[{text}]"
    return parse_yaml(text, f"the value of `{key}`")


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    return {key: parse_override(key, text) for key, text in split_overrides(words).items()}


def _with(data: Any, path: Sequence[str], value: Any, key: str) -> Any:
    if not path:
        if isinstance(data, Mapping) and isinstance(value, Mapping) and key in SECTIONS:
            return {**data, **value}
        return value
    if not isinstance(data, Mapping | None):
        raise ConfigError(f"cannot set `{key}`: what comes before `{path[0]}` is not a section")
    return {**(data or {}), path[0]: _with((data or {}).get(path[0]), path[1:], value, key)}


def read_source(source: Source) -> Mapping[str, Any]:
    refuse_env_instance(source)
    data = source if isinstance(source, Mapping) else read_yaml(locate(source))
    if not isinstance(data, Mapping):
        raise ConfigError(f"{source} should hold sections such as `env:` and `agent:`")
    return data


def load_config(source: Source, overrides: Mapping[str, Any] | None = None) -> Config:
    return parse_config(_merged(source, overrides))


def load_for_any_agent(source: Source, overrides: Mapping[str, Any]) -> tuple[Config, list[str]]:
    """The config without the keys that its agent does not have, and those keys."""
    data = _merged(source, overrides)
    dropped = keys_of_other_agents(data)
    for key in dropped:
        section, _, name = key.partition(".")
        data[section] = {other: value for other, value in data[section].items() if other != name}
    return parse_config(data), dropped


def given_keys(source: Source, overrides: Mapping[str, Any] | None) -> set[str]:
    """The dotted keys that are set, and not left to their defaults."""
    return dotted_keys(_merged(source, overrides))


def check_keys_apply(config: Config, source: Source, overrides: Mapping[str, Any] | None) -> None:
    """A config that fnrl has stored spells out every key, so there only the overrides count."""
    in_file = () if "format_version" in read_source(source) else config.given
    refuse_idle_keys(config.flat(), dotted_keys(_overridden({}, overrides or {})), in_file)


def _merged(source: Source, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    given = read_source(source)
    if "format_version" in given:
        given = upgraded(given, CHAIN, "the config")
        del given["format_version"]
    dotted = {key: value for key, value in given.items() if "." in str(key)}
    data = {key: value for key, value in given.items() if key not in dotted}
    for key in dotted:
        section, _, name = str(key).partition(".")
        if isinstance(data.get(section), Mapping) and name in data[section]:
            raise ConfigError(f"`{key}` is given twice")
    data = _overridden(data, dotted)
    if "defaults" in data:
        defaults = data.pop("defaults")
        data = without_defaults(data, defaults)
    return _overridden(_without_replaced_env(data, _overridden({}, overrides or {})), overrides or {})


def _overridden(data: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in overrides.items():
        if str(key).count(".") >= MOST_DEPTH:
            raise ConfigError(
                f"the key `{str(key)[:40]}...` nests deeper than the limit of {MOST_DEPTH} levels"
            )
        data = _with(data, str(key).split("."), value, key)
    return data


def _without_replaced_env(data: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """An override that names an env replaces the config's, though a factory would win over its id."""
    for path in (["env"], ["eval", "env"]):
        old, new = (functools.reduce(_inner, path, each) for each in (data, changes))
        if old and (new.get("id") or "factory" in new):
            is_dataset = old.get("suite") == "dataset" and (new.get("id") or new["factory"])
            gone = {"id", "suite"} if is_dataset else {"factory"}
            if any(key in new and new[key] != old.get(key) for key in ("id", "factory")):
                gone.add("seed_argument")  # the trial found it for the old env
            data = _with(data, path, {key: value for key, value in old.items() if key not in gone}, "")
    return data


def _inner(section: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return section[name] if isinstance(section.get(name), Mapping) else {}


def label(overrides: Mapping[str, Any]) -> str:
    """A folder name that differs whenever the overrides do, and shows no secret."""
    # Without a callable's address, which is another one in each process.
    words = [
        re.sub(r" at 0x[0-9a-fA-F]+", "", f"{key}={hidden_setting(key, overrides[key])}")
        for key in sorted(overrides)
    ]
    text = re.sub(r"[^\w.=+-]+", "_", "_".join(words)).strip("_")
    if text == "_".join(words) and len(text) <= 80:
        return text
    digest = hashlib.sha256(repr(words).encode()).hexdigest()[:8]
    return f"{text[:70]}-{digest}"


def default_out(source: Source, overrides: Mapping[str, Any] | None) -> Path:
    if source == {} and overrides:
        return Path("runs") / label(overrides)
    if isinstance(source, Mapping):
        raise ConfigError("a config given as a dict has no name, so it needs `out`")
    path = locate(source)
    if path.parent == Path(source).expanduser():
        return path.parent  # a run folder goes on in place
    of_a_run = path.name == "config.yaml" and path.with_name("summary.json").exists()
    name = f"{path.resolve().parent.name}-again" if of_a_run else path.stem
    return Path("runs") / (f"{name}-{label(overrides)}" if overrides else name)
