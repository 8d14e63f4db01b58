"""The description in a policy file."""

from fnrl.storage.migrations import Chain, Stored
from fnrl.storage.migrations.config import without_idle_bound


def _to_2(description: Stored) -> Stored:
    """Only the run's config knew the action repeat. `evaluation` spelt out settings that may be secret."""
    unknown = {"checksum": None, "action_repeat": None, "evaluation": None}
    return description | unknown | {"agent": without_idle_bound(description["agent"])}


CHAIN: Chain = (_to_2,)
