"""Every config key, as the reference page, the JSON Schema and `fnrl explain` describe it."""

import json
from typing import Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from fnrl.algorithms.methods import METHODS
from fnrl.algorithms.registry import FAMILIES, Entry
from fnrl.config.schema import SECTIONS, Config
from fnrl.settings.base import TRACED


class Key(NamedTuple):
    """`fields` has an entry for each algorithm that takes the key, or one named `""` if all do."""

    name: str
    fields: dict[str, FieldInfo]

    @property
    def field(self) -> FieldInfo:
        return next(iter(self.fields.values()))

    @property
    def is_traced(self) -> bool:
        return TRACED in self.field.metadata

    @property
    def choices(self) -> tuple[str, ...]:
        if self.name == "agent.name":
            return (*FAMILIES, *METHODS)
        return get_args(self.field.annotation) if get_origin(self.field.annotation) is Literal else ()

    @property
    def description(self) -> str:
        choices = f" One of {', '.join(map(_shown, self.choices))}." if self.choices else ""
        return f"{self.field.description}{choices}"

    @property
    def algorithms(self) -> list[str]:
        """Those that take it, unless every built-in one does."""
        return (
            []
            if "" in self.fields or self.fields.keys() >= FAMILIES.keys() - {"custom"}
            else list(self.fields)
        )

    @property
    def default(self) -> str:
        """The commonest default stands first, and each other one names its algorithms."""
        users: dict[str, list[str]] = {}
        for algorithm, entry in FAMILIES.items():
            if field := self.fields.get(algorithm) or self.fields.get(""):
                value = _own_defaults(entry).get(self.name, field.default)
                users.setdefault(_shown(value), []).append(algorithm)
        usual, *others = sorted(users, key=lambda value: -len(users[value]))
        shown = "; ".join([usual, *(f"{value} for {', '.join(users[value])}" for value in others)])
        return "none" if self.name == "agent.name" else shown


def _own_defaults(entry: Entry) -> dict[str, object]:
    sections = {
        "agent": {**entry.agent, **({"lr_schedule": "linear"} if entry.anneals else {})},
        "network": entry.network,
    }
    own = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return own | dict(entry.loop(1))


def _shown(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def all_keys() -> dict[str, Key]:
    """By dotted name."""
    fields: dict[str, dict[str, FieldInfo]] = {}
    for section, settings in SECTIONS.items():
        kinds = (
            {name: entry.config for name, entry in FAMILIES.items()} if section == "agent" else {"": settings}
        )
        for algorithm, kind in kinds.items():
            for name, field in kind.model_fields.items():
                fields.setdefault(f"{section}.{name}", {})[algorithm] = field
    fields |= {name: {"": Config.model_fields[name]} for name in ("seed", "seeds")}
    return {name: Key(name, by_algorithm) for name, by_algorithm in fields.items()}
