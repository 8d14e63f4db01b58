"""Warnings about what makes a table or a plot less than a fair comparison."""

import logging
from collections.abc import Mapping, Sequence

from fnrl.analysis.run import Run, grouped, returns_note

log = logging.getLogger("fnrl")

# Trainers round a budget of steps to their rollouts and env copies, which is no difference in length.
_SAME_LENGTH = 0.99


def note_cut_last_row(place: str) -> None:
    log.warning("%s: the last row is cut short and is left out. A run may still be writing it.", place)


def note_tasks(runs: Sequence[Run]) -> None:
    """One env under two names looks like two tasks, each with its own methods."""
    methods = grouped(runs, lambda run: run.method)
    tasks = {method[0].method: {run.task for run in method} for method in methods}
    if len(tasks) > 1 and not set.intersection(*tasks.values()):
        names = sorted({run.task or "an unnamed one" for run in runs})
        log.warning(
            "The methods have no task in common: they ran on %s. If these are one task, name it with "
            "`--task NAME`, or `task=` in Python.",
            ", ".join(names),
        )


def note_returns(runs: Sequence[Run], metric: str) -> None:
    for method in grouped(runs, lambda run: run.method):
        if note := returns_note(method, metric):
            log.warning("%s: %s", method[0].method, note)


def note_lengths(lengths: Mapping[Run, float], unit: str, consequence: str) -> None:
    for runs in grouped(lengths, lambda run: run.task):
        shortest = min(runs, key=lengths.__getitem__)
        longest = max(runs, key=lengths.__getitem__)
        if lengths[shortest] < _SAME_LENGTH * lengths[longest]:
            log.warning(
                "Runs differ in length, from %s %s (%s) to %s (%s). %s",
                f"{lengths[shortest]:,.0f}",
                unit,
                shortest.folder,
                f"{lengths[longest]:,.0f}",
                longest.folder,
                consequence,
            )
