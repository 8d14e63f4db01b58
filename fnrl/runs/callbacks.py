"""What a callback is given, and the one place that calls it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import SupportsFloat, cast

import numpy as np

from fnrl.agents.agent import Agent
from fnrl.core.types import Transition, Tree
from fnrl.envs.info import is_number
from fnrl.errors import ConfigError
from fnrl.policies.policy import Policy
from fnrl.storage.metrics_log import Row

Sampler = Callable[[int, int | None], Transition]


@dataclass(frozen=True)
class Report:
    """What a callback gets for each row of metrics.jsonl. Its values stay valid after the call.

    `agent` and `state` are what `fnrl.load_agent` would give for this seed at this step. `folder` is the
    run's, and `seeds` are those of that folder that report at this step, in order.
    """

    metrics: Row
    policy: Policy
    seeds: tuple[int, ...]
    folder: Path = field(default=Path(), compare=False)
    agent: Agent = field(default=cast(Agent, None), repr=False, compare=False)
    state: Tree = field(default=None, repr=False, compare=False)
    _samplers: list[Sampler] = field(
        default_factory=list, repr=False, compare=False
    )  # emptied after the call
    _added: Row = field(default_factory=dict, repr=False, compare=False)

    def sample(self, count: int, window: int | None = None) -> Transition:
        """`[count]` transitions of this seed's replay buffer or rollout, or `[window, count]` in a row.

        Call it in the callback. It draws uniformly, anew at each call, and has no effect on training.
        """
        if not self._samplers:
            raise ConfigError(
                "`report.sample` works only while the callback runs: the data has since moved on"
            )
        if count < 1 or (window is not None and window < 1):
            raise ConfigError(
                f"`report.sample` needs a count and a window of at least 1, not {count} and {window}"
            )
        return self._samplers[0](count, window)

    def log(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Adds numbers of your own to the log, at this step and for this seed. Call it in the callback."""
        for name, value in metrics.items():
            if not isinstance(name, str) or name in self.metrics or not is_number(value):
                raise ConfigError(
                    f"`report.log` takes single numbers under names that the row does not have, but got "
                    f"`{name}`: {repr(value)[:80]}"
                )
            self._added[name] = float(np.asarray(value).item())


Callback = Callable[[Report], bool | None]


def call_back(callbacks: Sequence[Callback], report: Report) -> bool:
    """Calls each with a row of its own, and returns whether any asked to stop."""
    answers = [callback(replace(report, metrics=dict(report.metrics))) for callback in callbacks]
    report._samplers.clear()
    return any(answers)
