"""A benchmark's report: which tables and figures it has. documents.py gives them their formats."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fnrl.analysis import aggregate_plots, plots
from fnrl.analysis.aggregates import Line, interquartile_curves, on_shared_tasks, profiles, scale_name
from fnrl.analysis.benchmark_folder import REPORT, Manifest, benchmark_runs
from fnrl.analysis.canvas import method_styles, save
from fnrl.analysis.comparison import MethodRow, improvements, method_rows, task_rows
from fnrl.analysis.curves import logged_curves, with_failures_carried_on
from fnrl.analysis.documents import Cell, Document, Figure, Table
from fnrl.analysis.reading import outside_results
from fnrl.analysis.run import Curve, Run, grouped, keep_in_memory
from fnrl.analysis.scores import final_scores
from fnrl.analysis.statistics import Estimate
from fnrl.analysis.tables import (
    EstimateKey,
    as_csv,
    csv_cells,
    csv_file,
    csv_text,
    estimate_columns,
    estimate_text,
    seeds_text,
    table_notes,
)
from fnrl.errors import ConfigError, missing_extra
from fnrl.storage.files import replacing, write_atomically

if TYPE_CHECKING:
    import matplotlib.figure

log = logging.getLogger("fnrl")
_ESTIMATES: dict[EstimateKey, str] = {
    "final_iqm": "IQM",
    "final_mean": "mean",
    "final_median": "median",
    "optimality_gap": "optimality gap",
}
_MOST_FOR_ALL_PAIRS = 5  # methods. Of more, the figure sets each against the first only
_WIDE_BANDS = "The axis follows the lines, so a wide band may go on beyond it."
_BOLD = "Bold marks the best value, whatever the intervals."
_CAPTIONS = {
    "iqm_steps": "The IQM over tasks and seeds against steps. A run that ends before its method's others "
    f"keeps its last score. {_WIDE_BANDS}",
    "iqm_seconds": "The same against wall time, with compiling and evaluation. The seeds of a cell train "
    "together, and share one clock. Results that have no times are left out.",
    "estimates": "The final scores over all tasks, with 95% intervals. A smaller optimality gap is better.",
    "improvement": "The probability that a run of one method beats a run of another on the same task.",
    "profiles": "The share of each method's runs that end above each score.",
    "tasks": "Raw scores on each task: the mean over seeds, with its 95% interval. " + _WIDE_BANDS,
}


class Report:
    """`failures` has the error of each (method, task) that did not train to its end."""

    def __init__(
        self,
        root: Path,
        manifest: Manifest,
        failures: Mapping[tuple[str, str], str],
        remarks: Sequence[str] = (),
    ) -> None:
        self._given_remarks = remarks
        self._folder, self._manifest, self._failures = root / REPORT, manifest, failures
        self._metric = metric = manifest.metric
        self._runs = benchmark_runs(root, manifest, metric, lambda path: outside_results(path, metric), root)
        keep_in_memory(self._runs, metric)
        self._scores = final_scores(self._runs, metric, manifest.at)
        self.by_task = task_rows(self._runs, self._scores, metric)
        try:
            self._ranked = on_shared_tasks(list(self._scores), "the report")
        except ConfigError:
            self._ranked = []
        self.summary = method_rows(self._runs, self._scores, metric) if self._ranked else []
        self._improvements = improvements(self._scores) if self._ranked else {}

    def write(self) -> Path:
        """Each file is replaced whole, so two shards that end together do no harm."""
        self._folder.mkdir(exist_ok=True)
        figures = []
        for name, figure in self._figures():
            for suffix in (".png", ".pdf"):
                with replacing(self._folder / f"{name}{suffix}") as path:
                    save(figure, path)
            figures.append(Figure(name, _CAPTIONS[name]))
        for name in _CAPTIONS.keys() - {figure.name for figure in figures}:  # those of an earlier report
            for suffix in (".png", ".pdf"):
                (self._folder / f"{name}{suffix}").unlink(missing_ok=True)
        tables = [self._summary_table(), self._task_table(), self._improvement_table()]
        document = Document(self._folder.resolve().parent.name, self._remarks(), tables, figures)
        for name, text in (document.files(self._folder) | self._csv_files()).items():
            write_atomically(self._folder / name, text.encode())
        return self._folder

    def _remarks(self) -> list[str]:
        remarks = [f"{method} failed on {task}: {error}" for (method, task), error in self._failures.items()]
        errors = {(run.method, run.task, run.seed): run.error for run in self._runs if run.error}
        remarks += [
            f"Seed {seed} of {method} failed on {task}: {error}"
            for (method, task, seed), error in errors.items()
            if (method, task) not in self._failures
        ]
        if not self._ranked:
            remarks.append("No task has scores of all the methods, so there is no score over tasks.")
        return [*remarks, *self._given_remarks]

    def _summary_table(self) -> Table:
        cells = [
            [Cell(seeds_text(row)), *(self._cell(row[key]) for key in _ESTIMATES)] for row in self.summary
        ]
        for column, key in enumerate(_ESTIMATES, 1):
            values = [_value(row, key) * (-1 if key == "optimality_gap" else 1) for row in self.summary]
            for row in _highest(values, [own[column] for own in cells]):
                cells[row][column] = cells[row][column]._replace(is_best=True)
        names = [row["method"] for row in self.summary]
        caption = " ".join(["Final scores over all tasks.", _BOLD, *table_notes(self.summary, self._metric)])
        return Table("summary", caption, ["method", "runs", *_ESTIMATES.values()], names, cells)

    def _task_table(self) -> Table:
        found = {(row["method"], row["task"]): row for row in self.by_task}
        methods, cells = list(self._manifest.methods), []
        for task in self._manifest.tasks:
            rows = [found.get((method, task)) for method in methods]
            steps = {step for row in rows if row and (step := row["steps"].get(task)) is not None}
            is_shared = bool(steps) and min(steps) >= 0.98 * max(steps)
            at = Cell(f"{min(steps):,}" if is_shared else "own end" * bool(steps))
            decimals = 0 if any(abs(_value(row, "final_mean")) >= 100 for row in rows) else 2
            raw = [self._raw(row, decimals) for row in rows]
            best = _highest([_value(row, "final_mean") for row in rows], raw)
            cells.append([at, *(cell._replace(is_best=n in best) for n, cell in enumerate(raw))])
        notes = table_notes(self.by_task, self._metric)
        caption = " ".join(["Raw final scores: the mean over seeds.", _BOLD, *notes])
        return Table("tasks", caption, ["task", "step", *methods], list(self._manifest.tasks), cells, 2)

    def _improvement_table(self) -> Table:
        names = [row["method"] for row in self.summary] if self._improvements else []
        cells = [[self._cell(self._improvements.get((first, second))) for second in names] for first in names]
        caption = (
            "The probability that a run of the row's method beats a run of the column's on the same task."
        )
        return Table("improvement", f"{caption} Intervals are 95%.", ["method", *names], names, cells)

    def _cell(self, estimate: Estimate | None) -> Cell:
        return Cell(number=estimate_text(estimate, self._metric))

    def _raw(self, row: MethodRow | None, decimals: int) -> Cell:
        if row is None:
            return Cell("no run")
        faults = [f"{row[key]} of {row['seeds']} {key}" for key in ("failed", "unscored") if row[key]]  # type: ignore[literal-required]
        return Cell(", ".join(faults), estimate_text(row["final_mean"], self._metric, decimals))

    def _curves(self, x: str) -> dict[Run, Curve]:
        """Each ends where its run was scored."""
        logged = self._logged_by_step if x == "step" else self._logged(x)
        curves = {}
        for run, curve in logged.items():
            score, steps = self._scores.get(run), self._logged_by_step.get(run)
            if score and score.step and steps and steps.x[-1] > score.step and len(steps.x) == len(curve.x):
                end = np.interp(score.step, steps.x, curve.x)
                last = (end, np.interp(end, curve.x, curve.y), 1)
                curve = Curve(
                    *(np.append(own[curve.x < end], at) for own, at in zip(curve, last, strict=True))
                )
            curves[run] = curve
        return curves

    def _logged(self, x: str) -> dict[Run, Curve]:
        return logged_curves(self._runs, self._metric, x, required=False)

    @cached_property
    def _logged_by_step(self) -> dict[Run, Curve]:
        return self._logged("step")

    @cached_property
    def _lines(self) -> dict[str, dict[str, Line]]:
        """By the name of their figure."""
        if not self._ranked:
            return {}
        lines = {"profiles": profiles(self._scores)}
        for name, x in (("iqm_steps", "step"), ("iqm_seconds", "seconds")):
            curves = self._curves(x)
            methods = grouped(self._ranked, lambda run: run.method)
            whole = [own for own in methods if all(run in curves or run.failed for run in own)]
            runs = [run for own in whole if any(run in curves for run in own) for run in own]
            lines[name] = interquartile_curves(runs, curves, self._scores) if runs else {}
        return {name: own for name, own in lines.items() if own}

    def _figures(self) -> Iterator[tuple[str, "matplotlib.figure.Figure"]]:
        if not find_spec("matplotlib"):
            log.warning("The report has no figures yet. %s", missing_extra("Plotting", "plot"))
            return
        styles, scale = method_styles(self._runs), scale_name(self._ranked)
        names = {method: method for method in styles}
        for name, x in (("iqm_steps", "env steps"), ("iqm_seconds", "seconds")):
            if name in self._lines:
                yield (
                    name,
                    aggregate_plots.draw_interquartile_curves(self._lines[name], names, styles, scale, x),
                )
        if rows := [row for row in self.summary if row["final_mean"]]:
            columns = {title: [row[key] for row in rows] for key, title in _ESTIMATES.items() if rows[0][key]}
            labels = [row["method"] for row in rows]
            x_label = scale if rows[0]["scaled"] else "raw score"
            yield (
                "estimates",
                aggregate_plots.draw_estimates(columns, labels, [styles[label] for label in labels], x_label),
            )
        if self._improvements:
            pairs = [(later, earlier) for earlier, later in itertools.combinations(labels, 2)]
            pairs = pairs if len(labels) <= _MOST_FOR_ALL_PAIRS else pairs[: len(labels) - 1]
            figure = aggregate_plots.draw_estimates(
                {"": [self._improvements[pair] for pair in pairs]},
                [f"{first} beats {second}" for first, second in pairs],
                [styles[first] for first, _ in pairs],
                "probability, with its 95% interval",
            )
            figure.axes[0].axvline(0.5, color="0.4", linestyle=":")
            figure.axes[0].set_xlim(-0.02, 1.02)
            yield "improvement", figure
        if "profiles" in self._lines:
            yield "profiles", aggregate_plots.draw_profiles(self._lines["profiles"], names, styles, scale)
        if curves := with_failures_carried_on(self._runs, self._curves("step")):
            yield (
                "tasks",
                plots.draw([run for run in self._runs if run in curves], curves, self._metric, "step"),
            )

    def _csv_files(self) -> dict[str, str]:
        chances = [
            [csv_text(first), csv_text(second), *csv_cells(estimate)]
            for (first, second), estimate in self._improvements.items()
        ]
        points = [
            [name, csv_text(method), *numbers]
            for name, lines in self._lines.items()
            for method, (x, band) in lines.items()
            for numbers in zip(
                x, band.value, *([[""] * len(x)] * 2 if band.interval is None else band.interval), strict=True
            )
        ]
        return {
            "summary.csv": as_csv(self.summary),
            "tasks.csv": as_csv(self.by_task),
            "improvement.csv": csv_file([["method", "against", *estimate_columns("probability")], *chances]),
            "curves.csv": csv_file([["figure", "method", "x", *estimate_columns("value")], *points]),
        }


def _value(row: MethodRow | None, key: EstimateKey) -> float:
    """NaN for a method that fails half of the time, which is never the best."""
    estimate = row and 2 * row["failed"] < row["seeds"] and row[key]
    return estimate["value"] if estimate else math.nan


def _highest(values: Sequence[float], cells: Sequence[Cell]) -> list[int]:
    """The highest value's place, and those of any that print the same."""
    shown = {
        index: cells[index].number.partition(" [")[0]
        for index, value in enumerate(values)
        if not math.isnan(value)
    }
    if len(values) < 2 or not shown:
        return []
    best = shown[max(shown, key=values.__getitem__)]
    return [index for index, text in shown.items() if text == best]
