"""The description in a policy file. Its `arrays` are a map from today's names to those in the file."""

from fnrl.storage.migrations import Chain, Stored
from fnrl.storage.migrations.array_names import into_auxiliary
from fnrl.storage.migrations.config import agent_to_2, network_to_2


def _to_2(description: Stored) -> Stored:
    """Only the run's config knew the action repeat. `evaluation` spelt out settings that may be secret."""
    unknown = {"checksum": None, "action_repeat": None, "evaluation": None}
    agent, arrays = agent_to_2(description["agent"]), into_auxiliary(description["arrays"])
    return (
        description
        | unknown
        | {"agent": agent, "network": network_to_2(description["network"]), "arrays": arrays}
    )


CHAIN: Chain = (_to_2,)
