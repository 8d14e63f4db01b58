"""What an agent was built from, so that a policy file can say how to build it again."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
    act_with_info: Callable[..., Any] | None = None  # a user's own `act`, which may return a third value
    needs_wrapper: bool = False  # whether the policy does, because `agent.wrapper` changes how it acts
