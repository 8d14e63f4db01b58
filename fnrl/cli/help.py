"""The commands that describe the config: `schema`, `explain` and `completion`."""

import json
import textwrap
from argparse import Namespace

import argcomplete

from fnrl.config.json_schema import json_schema
from fnrl.config.keys import Key, all_keys
from fnrl.errors import ConfigError
from fnrl.settings.base import key_suggestion
from fnrl.settings.foreign import FOREIGN_KEYS


def schema_command(arguments: Namespace) -> str:
    return json.dumps(json_schema(), indent=1, ensure_ascii=False)


def completion_command(arguments: Namespace) -> str:
    return str(argcomplete.shellcode(["fnrl"], shell=arguments.shell)).replace("\t", " ")


def _explained(key: Key) -> str:
    facts = [key.description, f"Default: {key.default}."]
    facts += [f"For {', '.join(key.algorithms)}."] * bool(key.algorithms)
    facts += ["A sweep over it compiles once."] * key.is_traced
    lines = [textwrap.fill(fact, 100, initial_indent="  ", subsequent_indent="  ") for fact in facts]
    return "\n".join([key.name, *lines])


def explain_command(arguments: Namespace) -> str:
    """A key, with or without its section; another library's name for one; or else a word."""
    keys, word = all_keys(), " ".join(arguments.key).partition("=")[0].strip().lower()
    name = word.rpartition(".")[2].lstrip("-").replace("-", "_")
    found = [keys[word]] if word in keys else [key for key in keys.values() if key.name.endswith(f".{name}")]
    is_theirs = name in FOREIGN_KEYS and word not in keys
    theirs = [f"{name} is another library's name. {FOREIGN_KEYS[name]}"] if is_theirs else []
    if not found and not theirs:
        found = [key for key in keys.values() if word in f"{key.name} {key.description}".lower()]
    if not found and not theirs:
        raise ConfigError(f"no key is named `{word}`, and none mentions it.{key_suggestion(word, keys)}")
    return "\n\n".join([*map(_explained, found), *theirs])
