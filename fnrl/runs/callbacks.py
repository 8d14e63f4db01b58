"""What a callback is given, and the one place that calls it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import SupportsFloat

import numpy as np

from fnrl.envs.info import is_number
from fnrl.errors import ConfigError
from fnrl.policies.policy import Policy
from fnrl.storage.metrics_log import Row


@dataclass(frozen=True)
class Report:
    """What a callback gets for each row of metrics.jsonl. Its values stay valid after the call.

    `seeds` are those that report at this step, in order.
    """

    metrics: Row
    policy: Policy
    seeds: tuple[int, ...]
    _added: Row = field(default_factory=dict, repr=False, compare=False)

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
    return any(answers)
