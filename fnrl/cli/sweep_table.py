"""The table that `fnrl sweep` prints: its points from best to worst."""

from collections.abc import Sequence

import numpy as np

from fnrl.runs.api import Result


def was_stopped_by_an_error(result: Result) -> bool:
    """A seed that meets NaN fails by itself. An env that raises stops all the seeds of its point."""
    return result.summary["status"] == "failed" and not all(run["failed"] for run in result.summary["runs"])


def _failed_seeds(result: Result) -> int:
    runs = result.summary["runs"]
    return len(runs) if was_stopped_by_an_error(result) else sum(run["failed"] for run in runs)


def _mean(result: Result, metric: str) -> float | None:
    """Over the seeds' final evaluations."""
    if was_stopped_by_an_error(result):
        return None
    each = [run.get("metrics", {}) | {"eval_return": run["return"]} for run in result.summary["runs"]]
    values = [metrics[metric] for metrics in each if metrics.get(metric) is not None]
    return float(np.mean(values)) if values else None


def sweep_table(results: Sequence[Result], best_by: str) -> str:
    others = sorted(
        {name for result in results for run in result.summary["runs"] for name in run.get("metrics", {})}
    )

    def rank(result: Result) -> tuple[object, ...]:
        means = (_mean(result, metric) for metric in (best_by, "eval_return"))
        # A point that diverges is not the best, whatever its other seeds scored.
        return _failed_seeds(result), *(np.inf if mean is None else -mean for mean in means), result.out.name

    def shown(result: Result, metric: str) -> str:
        mean = _mean(result, metric)
        return "-" if mean is None else f"{mean:,.2f}"

    def cells(result: Result) -> list[object]:
        counts = [len(result.returns), _failed_seeds(result)]
        return [
            result.out.name,
            shown(result, "eval_return"),
            *counts,
            *(shown(result, name) for name in others),
        ]

    header = ["point", "final return", "seeds", "failed", *others]
    rows = [header, ["---"] * len(header), *map(cells, sorted(results, key=rank))]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
