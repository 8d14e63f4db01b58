"""Agent ids. PettingZoo allows any hashable value, but policy files and logs have to name each agent."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fnrl.errors import ConfigError

# Any hashable value. `Hashable` would refuse a `dict[str, ...]`, since a mapping's key type is invariant.
AgentId = Any


def describe_id(name: AgentId) -> object:
    """An id as JSON values. What `restore_id` makes of them is an equal key of a dict."""
    plain = name.item() if isinstance(name, np.number | np.bool_ | np.str_) else name
    if isinstance(plain, tuple):
        return [describe_id(part) for part in plain]
    if plain is None or isinstance(plain, str | int) or (isinstance(plain, float) and math.isfinite(plain)):
        return plain
    raise ConfigError(
        f"the agent id {name!r}, of type {type(name).__name__}, cannot be stored in a policy file. "
        "Use text, numbers, or tuples of them."
    )


def restore_id(saved: object) -> AgentId:
    return tuple(restore_id(part) for part in saved) if isinstance(saved, list) else saved


def check_ids(names: Iterable[AgentId]) -> None:
    """Refuses ids that a run could train with, but not store or tell apart in its log."""
    by_text: dict[str, AgentId] = {}
    for name in names:
        describe_id(name)
        if str(name) in by_text:
            raise ConfigError(
                f"the agent ids {by_text[str(name)]!r} and {name!r} would have one name in logs and exports"
            )
        by_text[str(name)] = name


def sides_of(names: Sequence[AgentId]) -> dict[str, list[int]]:
    """The agents whose names differ only in a last number, if there are several such sides."""
    sides: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        sides.setdefault(re.sub(r"[-_ ]?\d+$", "", str(name)), []).append(index)
    # A side must not take the name that an agent's own return is logged under.
    taken = {"", *map(str, names)}
    return {side: members for side, members in sides.items() if side not in taken and len(sides) > 1}
