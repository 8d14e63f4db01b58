"""What the shell offers at a tab. It reads the stored schema, because building one would import JAX."""

import json
from typing import Any

from argcomplete.completers import FilesCompleter

from fnrl.config.presets import presets, presets_folder


def _keys() -> dict[str, Any]:
    return dict(json.loads((presets_folder() / "schema.json").read_text("utf-8"))["definitions"])


def keys(prefix: str, **_: object) -> list[str]:
    return list(_keys())


def overrides(prefix: str, **_: object) -> list[str]:
    """A key, and after its `=` any values that it is limited to."""
    name, equals, _value = prefix.partition("=")
    if not equals:
        return [f"{key}=" for key in _keys()]
    schema = _keys().get(name, {})
    forms = schema.get("anyOf", [schema])
    values = [value for form in forms for value in form.get("enum", ()) if value]
    values += ["true", "false"] * any(form.get("type") == "boolean" for form in forms)
    return [f"{name}={value}" for value in values]


def configs(prefix: str, **others: object) -> list[str]:
    files = FilesCompleter(("yaml", "yml"))(prefix, **others)
    return [*presets(), *files, *(overrides(prefix) if prefix else ())]
