"""The table that `fnrl sweep` prints: its points from best to worst."""

from collections.abc import Sequence

import numpy as np

from fnrl.analysis.markdown import markdown_table, markdown_text
from fnrl.cli.terminal import aligned
from fnrl.runs.api import Result


def was_stopped_by_an_error(result: Result) -> bool:
    """A seed that meets NaN fails by itself. An env that raises stops all the seeds of its point."""
    return result.summary["status"] == "failed" and not all(run["failed"] for run in result.summary["runs"])


def _failed_seeds(result: Result) -> int:
    runs = result.summary["runs"]
    return len(runs) if was_stopped_by_an_error(result) else sum(run["failed"] for run in runs)


def _finals(result: Result, metric: str) -> list[float]:
    """The seeds' final evaluations."""
    if was_stopped_by_an_error(result):
        return []
    each = [run.get("metrics", {}) | {"eval_return": run["return"]} for run in result.summary["runs"]]
    return [metrics[metric] for metrics in each if metrics.get(metric) is not None]


def _mean(result: Result, metric: str) -> float | None:
    values = _finals(result, metric)
    return float(np.mean(values)) if values else None


def sweep_table(results: Sequence[Result], best_by: str, on_a_terminal: bool = False) -> str:
    others = sorted(
        {name for result in results for run in result.summary["runs"] for name in run.get("metrics", {})}
    )

    is_unranked = any(run.get("has_opposed_sides") for result in results for run in result.summary["runs"])

    def rank(result: Result) -> tuple[object, ...]:
        means = (_mean(result, metric) for metric in (best_by, "eval_return") if not is_unranked)
        # A point that diverges is not the best, whatever its other seeds scored.
        return _failed_seeds(result), *(np.inf if mean is None else -mean for mean in means), result.out.name

    def shown(result: Result, metric: str) -> str:
        values = _finals(result, metric)
        is_small = metric.startswith("eval_info/") and 0 < max(map(abs, values), default=0) < 0.1
        form = ".2g" if is_small else ",.2f"  # a small distance must not read 0.00
        if on_a_terminal and len(values) > 1:
            return f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{form}}"
        return f"{np.mean(values):{form}}" if values else "-"

    def cells(result: Result) -> list[str]:
        counts = [str(len(result.returns)), str(_failed_seeds(result))]
        return [
            result.out.name,
            shown(result, "eval_return"),
            *counts,
            *(shown(result, name) for name in others),
        ]

    header = ["point", "final return", "seeds", "failed", *others]
    rows = [cells(result) for result in sorted(results, key=rank)]
    notes = [
        "The sides play against each other, so the points are not ranked. Name a side in `eval.best_by`."
    ]
    notes *= is_unranked
    if on_a_terminal:
        return "\n\n".join([aligned(header, rows), "A spread is the standard deviation over seeds.", *notes])
    header, *rows = ([*map(markdown_text, row)] for row in (header, *rows))
    return "\n\n".join([markdown_table(header, rows), *notes])
