"""`fnrl.compare`, and its tables."""

import csv
import io
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnrl.analysis.reading import Run, read_runs
from fnrl.analysis.statistics import estimate, interquartile_mean, mean, probability_of_improvement

_ESTIMATES = {
    "final_mean": "final mean",
    "final_iqm": "final IQM",
    "improvement": "P(beats the first)",
    "best_mean": "best mean",
}
_COUNTS = ("seeds", "failed", "unscored")


def _scores(runs: Sequence[Run], field: str, ranges: dict[str, tuple[float, float]]) -> dict[str, np.ndarray]:
    scores: dict[str, list[float]] = {}
    for run in runs:
        if run.final is not None:
            low, span = ranges.get(run.task, (0, 1))
            scores.setdefault(run.task, []).append((getattr(run, field) - low) / span)
    return {task: np.array(values) for task, values in sorted(scores.items())}


def compare(*folders: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """For each method: its counts of seeds, and estimates that each have a `value` and an `interval`.

    With several tasks, each task's scores are first scaled so that its final ones span 0 to 1.
    Failed and unscored seeds are counted, and left out of the estimates.
    """
    runs = read_runs(folders)
    everyone = _scores(runs, "final", {})
    ranges = {task: (s.min(), np.ptp(s) or 1.0) for task, s in everyone.items()} if len(everyone) > 1 else {}
    table: list[dict[str, Any]] = []
    first: dict[str, np.ndarray] = {}
    for method in dict.fromkeys(run.method for run in runs):
        own = [run for run in runs if run.method == method]
        final, best = _scores(own, "final", ranges), _scores(own, "best", ranges)
        row = {
            "method": method,
            "tasks": sorted({run.task for run in own}),
            "scaled": bool(ranges),
            "seeds": len(own),
        }
        row["failed"] = sum(run.failed for run in own)
        row["unscored"] = sum(run.final is None and not run.failed for run in own)
        row |= dict.fromkeys(_ESTIMATES)
        if final:
            row["final_mean"], row["best_mean"] = (
                estimate(mean, list(each.values())) for each in (final, best)
            )
            row["final_iqm"] = estimate(interquartile_mean, list(final.values()))
        if shared := [task for task in final if task in first]:
            row["improvement"] = estimate(
                probability_of_improvement, [side[t] for side in (final, first) for t in shared]
            )
        first = first if table else final
        table.append(row)
    return table


def as_markdown(table: Sequence[dict[str, Any]]) -> str:
    def text(name: str) -> str:
        return re.sub(r"([|\\`*<\[])", r"\\\1", " ".join(name.split()))

    def cell(found: dict[str, Any] | None) -> str:
        if not found:
            return ""
        return f"{found['value']:.2f}" + (
            " [{:.2f}, {:.2f}]".format(*found["interval"]) if found["interval"] else ""
        )

    lines = [
        ["method", "tasks", *_COUNTS, *_ESTIMATES.values()],
        ["---"] * (2 + len(_COUNTS) + len(_ESTIMATES)),
    ]
    for row in table:
        names = text(row["method"]), text(", ".join(row["tasks"]))
        lines.append([*names, *(str(row[key]) for key in _COUNTS), *(cell(row[key]) for key in _ESTIMATES)])
    scaled = " Each task's scores are scaled so that its final ones span 0 to 1." * table[0]["scaled"]
    return (
        "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\nIntervals are 95%, over seeds.{scaled}"
    )


def as_csv(table: Sequence[dict[str, Any]]) -> str:
    def text(name: str) -> str:
        return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name  # not a formula

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(
        [
            "method",
            "tasks",
            "scaled",
            *_COUNTS,
            *(key + end for key in _ESTIMATES for end in ("", "_low", "_high")),
        ]
    )
    for row in table:
        found = [row[key] or {"value": "", "interval": None} for key in _ESTIMATES]
        numbers = [number for each in found for number in (each["value"], *(each["interval"] or ("", "")))]
        names = text(row["method"]), text(" ".join(row["tasks"]))
        writer.writerow([*names, row["scaled"], *(row[key] for key in _COUNTS), *numbers])
    return file.getvalue()
