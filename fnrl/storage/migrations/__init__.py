"""How what an earlier fnrl stored becomes today's. Loaders see only the newest form.

Each stored thing has a module here, with a chain of pure upgrades: the first takes version 1 to version 2,
and so on. A change of format appends one, and never edits the earlier ones.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fnrl.errors import check_format

Stored = dict[str, Any]
Chain = Sequence[Callable[[Stored], Stored]]


def newest_version(chain: Chain) -> int:
    return len(chain) + 1


def upgraded(stored: Mapping[str, Any], chain: Chain, what: str) -> Stored:
    """`what` names the thing, if its version is not one that this fnrl reads."""
    check_format(stored.get("format_version"), newest_version(chain), what)
    result = dict(stored)
    for upgrade in chain[stored["format_version"] - 1 :]:
        result = upgrade(result)
    return result | {"format_version": newest_version(chain)}
