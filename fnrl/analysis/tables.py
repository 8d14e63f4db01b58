"""The rows of `fnrl.compare` as Markdown, CSV and LaTeX, and ranked for a terminal."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Literal

from fnrl.analysis.comparison import MethodRow
from fnrl.analysis.markdown import markdown_table, markdown_text
from fnrl.analysis.run import DEFAULT_METRIC, grouped
from fnrl.analysis.statistics import Estimate

_COUNTS: tuple[Literal["seeds", "failed", "unscored"], ...] = ("seeds", "failed", "unscored")
_ESTIMATES: dict[Literal["final_mean", "final_iqm", "improvement", "best_mean"], str] = {
    "final_mean": "final mean",
    "final_iqm": "final IQM",
    "improvement": "P(beats the first)",
    "best_mean": "best mean",
}
_NOT_THE_ENVS_RETURNS = "†"


def _cell(found: Estimate | None, metric: str) -> str:
    if not found:
        return ""
    decimals = 2
    if metric != DEFAULT_METRIC and found["value"]:  # a loss or a learning rate must not read 0.00
        decimals = max(2, 1 - math.floor(math.log10(abs(found["value"]))))
    value = f"{found['value']:.{decimals}f}"
    if not found["interval"]:
        return value
    low, high = found["interval"]
    return f"{value} [{low:.{decimals}f}, {high:.{decimals}f}]"


def _steps(row: MethodRow) -> str:
    steps = {task: "own end" if step is None else f"{step:,}" for task, step in row["steps"].items()}
    if len(set(steps.values())) > 1:
        return ", ".join(f"{step} on {task}" for task, step in steps.items())
    return next(iter(steps.values()), "") if row["failed"] + row["unscored"] < row["seeds"] else ""


def _notes(table: Sequence[MethodRow], metric: str) -> list[str]:
    sentences = ["Intervals are 95%, over seeds."]
    if metric != DEFAULT_METRIC:
        sentences.append(f"Scores are {metric}, and higher counts as better.")
    if metric.startswith("episode_"):
        sentences.append("A score is the mean over the last tenth of the steps.")
    if any(row["failed"] for row in table):
        sentences.append("A failed seed counts as its task's lowest score, or as its own last one if lower.")
    if between := [row["method"] for row in table if row["interpolated"]]:
        sentences.append(f"Scores of {', '.join(dict.fromkeys(between))} are interpolated to that step.")
    if left_out := sorted({task for row in table for task in row["tasks_left_out"]}):
        sentences.append(f"Not all methods have scores on {', '.join(left_out)}, so those runs are left out.")
    if any(row["scaled"] for row in table):
        sentences.append("Each task's scores are scaled so that its final ones span 0 to 1.")
        if raw := [row["method"] for row in table if not row["scaled"]]:
            sentences.append(f"Those of {', '.join(raw)} are raw.")
    elif any(len(row["steps"]) > 1 for row in table):
        sentences.append("The raw scores of several tasks are pooled.")
    paragraphs = [" ".join(sentences)]
    paragraphs += [
        f"{_NOT_THE_ENVS_RETURNS} {row['method']}: {row['returns_note']}"
        for row in table
        if "returns_note" in row
    ]
    return paragraphs


def as_markdown(table: Sequence[MethodRow], metric: str = DEFAULT_METRIC) -> str:
    rows = [
        [
            *map(markdown_text, (_name(row), ", ".join(row["tasks"]))),
            *(str(row[key]) for key in _COUNTS),
            *(_cell(row[key], metric) for key in _ESTIMATES),
            markdown_text(_steps(row)),
        ]
        for row in table
    ]
    header = ["method", "tasks", *_COUNTS, *_ESTIMATES.values(), "at step"]
    return "\n\n".join([markdown_table(header, rows), *map(markdown_text, _notes(table, metric))])


def _name(row: MethodRow) -> str:
    return row["method"] + f" {_NOT_THE_ENVS_RETURNS}" * ("returns_note" in row)


def _seeds(row: MethodRow) -> str:
    scored = row["seeds"] - row["unscored"]
    count = str(scored) if scored == row["seeds"] else f"{scored} of {row['seeds']}"
    return f"{count}, {row['failed']} failed" if row["failed"] else count


def _rank(row: MethodRow) -> tuple[bool, float]:
    """The lowest score can flatter a failure, so a method that fails half of the time is never the best."""
    return 2 * row["failed"] < row["seeds"], row["final_mean"]["value"] if row["final_mean"] else -math.inf


def _rivals(table: Sequence[MethodRow]) -> list[list[MethodRow]]:
    """Only rows of the same tasks can be ranked. In each group the best comes first."""
    return [sorted(rows, key=_rank, reverse=True) for rows in grouped(table, lambda row: row["tasks"])]


def _main_columns(table: Sequence[MethodRow], metric: str) -> tuple[list[str], list[list[str]]]:
    keys = list(_ESTIMATES)[:3]
    says_tasks = len(_rivals(table)) > 1
    rows = [
        [
            f"{_name(row)} on {', '.join(row['tasks']) or 'an unnamed task'}" if says_tasks else _name(row),
            _seeds(row),
            *(_cell(row[key], metric) for key in keys),
        ]
        for row in table
    ]
    return ["method", "seeds", "final mean", "final IQM", "P(better)"], rows


def ranked(table: Sequence[MethodRow], metric: str) -> tuple[list[str], list[list[str]]]:
    """A header and rows, from the best down. Only the mean has its interval, so that names fit."""
    header, rows = _main_columns([row for rivals in _rivals(table) for row in rivals], metric)
    return header, [[*row[:3], *(cell.partition(" [")[0] for cell in row[3:])] for row in rows]


def _where_scored(table: Sequence[MethodRow]) -> str:
    places = []
    for task in sorted({task for row in table for task in row["tasks"]}):
        steps = [row["steps"][task] for row in table if task in row["steps"] and _steps(row)]
        known = [step for step in steps if step is not None]
        is_shared = bool(known) and len(known) == len(steps) and min(known) >= 0.98 * max(known)
        where = f" at step {min(known):,}" if is_shared else " at each run's own end" * bool(steps)
        places.append((task or "an unnamed task") + where)
    return ", ".join(places)


def _explanations(table: Sequence[MethodRow], metric: str) -> list[str]:
    subject = f"Scores are {metric}" if metric == DEFAULT_METRIC else "The runs are"  # the notes name another
    first, *others = _notes(table, metric)
    return [
        f"{subject} on {_where_scored(table)}. {first} "
        f"P(better) is the chance that a run beats a run of {table[0]['method']}.",
        *others,
    ]


def caption(table: Sequence[MethodRow], metric: str) -> str:
    return "\n".join(textwrap.fill(paragraph, 100) for paragraph in _explanations(table, metric))


def _latex_text(text: str) -> str:
    named = {
        "\\": "backslash",
        "~": "asciitilde",
        "^": "asciicircum",
        "<": "less",
        ">": "greater",
        "|": "bar",
        "†": "dagger",
    }
    text = re.sub(
        r"[\\~^<>|†&%$#_{}]", lambda c: rf"\text{named[c[0]]}{{}}" if c[0] in named else rf"\{c[0]}", text
    )
    return re.sub(r"[ \t\n\r]+", " ", text)


def as_latex(table: Sequence[MethodRow], metric: str = DEFAULT_METRIC) -> str:
    """For the booktabs package. The best final mean is bold."""
    header, rows = _main_columns(table, metric)
    groups = _rivals(table)
    best = [rivals[0] for rivals in groups if len(rivals) > 1 or len(groups) == 1]
    lines = []
    for row, (name, seeds, *estimates) in zip(table, rows, strict=True):
        if row in best and estimates[0]:
            estimates[0] = re.sub(r"^\S+", r"\\mathbf{\g<0>}", estimates[0])
        numbers = ["$" + each.replace(" [", r"\;[") + "$" if each else "" for each in estimates]
        lines.append(" & ".join([f"{{{_latex_text(name)}}}", seeds, *numbers]) + r" \\")
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex_text(' '.join(_explanations(table, metric)))}}}",
            r"\begin{tabular}{lrrrr}",
            r"\toprule",
            " & ".join(header) + r" \\",
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _csv_text(text: str) -> str:
    """A spreadsheet must not take it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv_cells(found: Estimate | None) -> list[float | str]:
    if not found:
        return ["", "", ""]
    return [found["value"], *(found["interval"] or ("", ""))]


def as_csv(table: Sequence[MethodRow]) -> str:
    has_notes = any("returns_note" in row for row in table)
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    estimates = [key + end for key in _ESTIMATES for end in ("", "_low", "_high")]
    writer.writerow(
        ["method", "tasks", "scaled", *_COUNTS, *estimates, "steps", *(["returns_note"] if has_notes else [])]
    )
    for row in table:
        cells: list[object] = [_csv_text(row["method"]), _csv_text(" ".join(row["tasks"])), row["scaled"]]
        cells += [row[key] for key in _COUNTS]
        cells += [cell for key in _ESTIMATES for cell in _csv_cells(row[key])]
        cells.append(" ".join(str("end" if step is None else step) for step in row["steps"].values()))
        if has_notes:
            cells.append(_csv_text(row.get("returns_note", "")))
        writer.writerow(cells)
    return file.getvalue()
