"""What an agent was built from, so that a policy file can say how to build it again."""

from collections.abc import Callable
from typing import NamedTuple

from fnrl.algorithms.common.config import AgentSettings
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.tasks import Task


class Origin(NamedTuple):
    """`act` is the function that these settings gave. An agent whose `act` was replaced is another policy."""

    task: Task
    config: AgentSettings
    network: NetworkConfig
    act: Callable[..., object]
    action_repeat: int = 1
