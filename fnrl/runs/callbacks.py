"""What a callback is given, and the one place that calls it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fnrl.runs.policy import Policy
from fnrl.storage.metrics_log import Row


@dataclass(frozen=True)
class Report:
    """What a callback gets for each row of metrics.jsonl. Its values stay valid after the call.

    `seeds` are those that report at this step, in order.
    """

    metrics: Row
    policy: Policy
    seeds: tuple[int, ...]


Callback = Callable[[Report], bool | None]


def call_back(callbacks: Sequence[Callback], report: Report) -> bool:
    """Calls each with a row of its own, and returns whether any asked to stop."""
    answers = [callback(replace(report, metrics=dict(report.metrics))) for callback in callbacks]
    return any(answers)
