"""Takes the defaults out of a config that spells out every key, so that it says only what the user chose.

Otherwise another `agent.name`, or any key that other defaults depend on, would change nothing but itself.
"""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from fnrl.config.schema import differences, dotted_keys, parse_config
from fnrl.errors import ConfigError

_NEEDED = ("env.id", "env.factory", "agent.name", "agent.factory", "replay.data")


def _only(data: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {
        section: {name: value for name, value in own.items() if f"{section}.{name}" in keys}
        if isinstance(own, Mapping)
        else own
        for section, own in data.items()
        if isinstance(own, Mapping) or section in keys
    }


def without_defaults(data: Mapping[str, Any], defaults: object) -> dict[str, Any]:
    """`defaults` is the section of that name: `of` which agent the rest are, and which keys were `given`.

    A key that was edited afterwards differs from its default, and so stays too.
    """
    if not isinstance(defaults, Mapping) or not isinstance(defaults.get("given"), list):
        raise ConfigError(
            "`defaults` is written by fnrl, and holds `of` and a list `given`. You may delete it."
        )
    agent = data.get("agent")
    if not isinstance(agent, Mapping):
        return dict(data)
    as_written = {**data, "agent": {**agent, "name": defaults.get("of")}}
    try:
        whole = parse_config(as_written).flat()
    except ConfigError:  # an edit that only the new name allows, or a mistake that is named later
        return dict(data)

    def changed_by_keeping(keys: set[str]) -> set[str] | None:
        with contextlib.suppress(ConfigError):
            return set(differences(whole, parse_config(_only(as_written, keys)).flat()))
        return None

    present = dotted_keys(data)
    given = {*map(str, defaults["given"]), *(key for key in _NEEDED if whole.get(key))} & present
    kept = set(given)
    while (changed := changed_by_keeping(kept)) is None or (changed & present) - kept:
        kept |= present if changed is None else changed & present
    for key in sorted(kept - given):  # a default may differ only because of another key
        if changed_by_keeping(kept - {key}) == set():
            kept.remove(key)
    return _only(data, kept)
