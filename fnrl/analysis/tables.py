"""The rows of `fnrl.compare` as Markdown, CSV and LaTeX, and ranked for a terminal."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Literal

from fnrl.analysis.comparison import MethodRow
from fnrl.analysis.run import DEFAULT_METRIC
from fnrl.analysis.statistics import Estimate

_COUNTS: tuple[Literal["seeds", "failed", "unscored"], ...] = ("seeds", "failed", "unscored")
_ESTIMATES: dict[Literal["final_mean", "final_iqm", "improvement", "best_mean"], str] = {
    "final_mean": "final mean",
    "final_iqm": "final IQM",
    "improvement": "P(beats the first)",
    "best_mean": "best mean",
}
_NOT_THE_ENVS_RETURNS = "†"


def _markdown_text(text: str) -> str:
    return re.sub(r"([|\\`*<\[])", r"\\\1", " ".join(text.split()))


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


def _notes(table: Sequence[MethodRow], metric: str) -> list[str]:
    sentences = ["Intervals are 95%, over seeds."]
    if metric != DEFAULT_METRIC:
        sentences.append(f"Scores are {metric}, and higher counts as better.")
    if any(row["scaled"] for row in table):
        sentences.append("Each task's scores are scaled so that its final ones span 0 to 1.")
        if raw := [row["method"] for row in table if not row["scaled"]]:
            sentences.append(f"Those of {', '.join(raw)} are raw: no other method shares their tasks.")
    paragraphs = [" ".join(sentences)]
    paragraphs += [
        f"{_NOT_THE_ENVS_RETURNS} {row['method']}: {row['returns_note']}"
        for row in table
        if "returns_note" in row
    ]
    return paragraphs


def as_markdown(table: Sequence[MethodRow], metric: str = DEFAULT_METRIC) -> str:
    header = ["method", "tasks", *_COUNTS, *_ESTIMATES.values()]
    lines = [header, ["---"] * len(header)]
    for row in table:
        mark = f" {_NOT_THE_ENVS_RETURNS}" if "returns_note" in row else ""
        names = [_markdown_text(row["method"]) + mark, _markdown_text(", ".join(row["tasks"]))]
        counts = [str(row[key]) for key in _COUNTS]
        lines.append(names + counts + [_cell(row[key], metric) for key in _ESTIMATES])
    notes = "\n\n".join(map(_markdown_text, _notes(table, metric)))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" + notes


def _name(row: MethodRow) -> str:
    return row["method"] + f" {_NOT_THE_ENVS_RETURNS}" * ("returns_note" in row)


def _seeds(row: MethodRow) -> str:
    scored = row["seeds"] - row["failed"] - row["unscored"]
    return str(scored) if scored == row["seeds"] else f"{scored} of {row['seeds']}"


def _final_mean(row: MethodRow) -> float:
    return row["final_mean"]["value"] if row["final_mean"] else -math.inf


def _main_columns(table: Sequence[MethodRow], metric: str) -> tuple[list[str], list[list[str]]]:
    keys = list(_ESTIMATES)[:3]
    rows = [[_name(row), _seeds(row), *(_cell(row[key], metric) for key in keys)] for row in table]
    return ["method", "seeds", "final mean", "final IQM", "P(better)"], rows


def ranked(table: Sequence[MethodRow], metric: str) -> tuple[list[str], list[list[str]]]:
    """A header and rows, from the highest final mean down. Only that has its interval, so that names fit."""
    header, rows = _main_columns(sorted(table, key=_final_mean, reverse=True), metric)
    return header, [[*row[:3], *(cell.partition(" [")[0] for cell in row[3:])] for row in rows]


def _explanations(table: Sequence[MethodRow], metric: str) -> list[str]:
    tasks = ", ".join(sorted({task for row in table for task in row["tasks"]})) or "an unnamed task"
    subject = f"Scores are {metric}" if metric == DEFAULT_METRIC else "The runs are"  # the notes name another
    first, *others = _notes(table, metric)
    return [
        f"{subject} on {tasks}. {first} "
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
    return " ".join(text.split())


def as_latex(table: Sequence[MethodRow], metric: str = DEFAULT_METRIC) -> str:
    """For the booktabs package. The highest final mean is bold."""
    header, rows = _main_columns(table, metric)
    best = max(table, key=_final_mean)
    lines = []
    for row, (name, seeds, *estimates) in zip(table, rows, strict=True):
        if row is best and estimates[0]:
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
        ["method", "tasks", "scaled", *_COUNTS, *estimates, *(["returns_note"] if has_notes else [])]
    )
    for row in table:
        cells: list[object] = [_csv_text(row["method"]), _csv_text(" ".join(row["tasks"])), row["scaled"]]
        cells += [row[key] for key in _COUNTS]
        cells += [cell for key in _ESTIMATES for cell in _csv_cells(row[key])]
        if has_notes:
            cells.append(_csv_text(row.get("returns_note", "")))
        writer.writerow(cells)
    return file.getvalue()
