"""A config file's JSON Schema, for editors. It checks keys, types and ranges, and no combinations."""

from typing import Annotated, Any

from pydantic import TypeAdapter

from fnrl.config.keys import Key, all_keys
from fnrl.config.schema import SECTIONS

Schema = dict[str, Any]
# An editor reads `1_000` as text, and PyYAML `3e-4`.
_NUMBER = r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NAMES_CODE = {"type": "string", "pattern": ":"}


def _as_typed(schema: Any, definitions: Schema) -> Any:
    """pydantic's schema is of the parsed value. This one also takes the forms that a user may type."""
    if isinstance(schema, list):
        return [_as_typed(part, definitions) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:  # a wrapper, or the settings of W&B, each of which has a short form
        whole = _as_typed(definitions[schema["$ref"].rpartition("/")[2]], definitions)
        return whole | {"type": ["object", "string", "boolean"]}
    typed = {_BOUNDS.get(word, word): _as_typed(part, definitions) for word, part in schema.items()}
    typed.pop("title", None)
    if typed.get("type") in ("number", "integer"):
        return typed | {"type": [typed["type"], "string"], "pattern": _NUMBER}
    if typed.get("type") == "array":  # one item, or several with commas between, may stand for a list
        return typed | {"type": ["array", "string", "integer", "null"]}
    if "none" in typed.get("enum", ()):
        return {"enum": [*typed["enum"], None]}
    return typed | {"type": ["object", "null"]} if typed.get("type") == "object" else typed


def _of_key(key: Key) -> Schema:
    forms: list[Schema] = []
    for field in key.fields.values():
        kind: Any = Annotated[(field.annotation, None, *field.metadata)]
        parsed = TypeAdapter(kind).json_schema()
        definitions = parsed.pop("$defs", {})
        if (form := _as_typed(parsed, definitions)) not in forms:
            forms.append(form)
    if key.name == "agent.name":
        forms = [{"enum": list(key.choices)}, _NAMES_CODE]
    users = f" For {', '.join(key.algorithms)}." if key.algorithms else ""
    description = f"{key.description}{users} Default: {key.default}."
    return {"description": description} | (forms[0] if len(forms) == 1 else {"anyOf": forms})


def json_schema() -> Schema:
    keys = {name: _of_key(key) for name, key in all_keys().items()}
    properties: Schema = {name: {"$ref": f"#/definitions/{name}"} for name in keys}  # a file may use dots
    for section in SECTIONS:
        inner = {name.partition(".")[2]: properties[name] for name in keys if name.startswith(f"{section}.")}
        properties[section] = {"type": ["object", "null"], "properties": inner, "additionalProperties": False}
    agent = properties["agent"]
    # An algorithm of the user's own has keys that only it knows.
    agent["if"] = {"properties": {"name": _NAMES_CODE}, "required": ["name"]}
    agent["else"] = {
        "properties": dict.fromkeys(agent["properties"], True),
        "additionalProperties": agent.pop("additionalProperties"),
    }
    stored = {"description": "fnrl writes this into a run's config.yaml."}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "fnrl config",
        "type": "object",
        "properties": properties | {"format_version": stored, "defaults": stored},
        "additionalProperties": False,
        "definitions": keys,
    }
