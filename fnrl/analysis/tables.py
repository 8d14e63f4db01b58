"""The rows of `fnrl.compare` as Markdown, CSV and LaTeX, and ranked for a terminal."""

import csv
import io
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from fnrl.analysis.comparison import MethodRow
from fnrl.analysis.latex import latex_number, latex_text
from fnrl.analysis.markdown import markdown_table, markdown_text
from fnrl.analysis.run import DEFAULT_METRIC, grouped
from fnrl.analysis.statistics import Estimate

_COUNTS: tuple[Literal["seeds", "failed", "unscored"], ...] = ("seeds", "failed", "unscored")
EstimateKey = Literal["final_mean", "final_iqm", "improvement", "best_mean", "final_median", "optimality_gap"]
_OVER_TASKS: dict[EstimateKey, str] = {"final_median": "final median", "optimality_gap": "optimality gap"}
_ESTIMATES: dict[EstimateKey, str] = {
    "final_mean": "final mean",
    "final_iqm": "final IQM",
    "improvement": "P(beats the first)",
    "best_mean": "best mean",
}
_NOT_THE_ENVS_RETURNS = "†"


def estimate_text(found: Estimate | None, metric: str, decimals: int = 2) -> str:
    if not found:
        return ""
    if metric != DEFAULT_METRIC and found["value"]:  # a loss or a learning rate must not read 0.00
        decimals = max(decimals, 1 - math.floor(math.log10(abs(found["value"]))))
    value = f"{found['value']:z.{decimals}f}"
    if not found["interval"]:
        return value
    low, high = found["interval"]
    return f"{value} [{low:z.{decimals}f}, {high:z.{decimals}f}]"


def _steps(row: MethodRow) -> str:
    steps = {task: "own end" if step is None else f"{step:,}" for task, step in row["steps"].items()}
    if len(set(steps.values())) > 1:
        return ", ".join(f"{step} on {task}" for task, step in steps.items())
    return next(iter(steps.values()), "") if row["failed"] + row["unscored"] < row["seeds"] else ""


def _scales(tasks: set[str], references: Mapping[str, Mapping[str, object]]) -> list[str]:
    if not references:
        return ["Each task's scores are scaled so that its final ones span 0 to 1."]
    sentences = []
    for alike in grouped(references, lambda task: references[task]["source"]):
        where = "" if len(alike) == len(tasks) else f" on {', '.join(alike)}"
        source = references[alike[0]]["source"] or "the references that the benchmark gives"
        sentences.append(f"The scores 0 and 1{where} are {source}.")
    if others := sorted(tasks - references.keys()):
        sentences.append(
            f"There is no reference for {', '.join(others)}, so there scores are scaled by the runs at hand, "
            "whose final ones span 0 to 1."
        )
    return sentences


def table_notes(table: Sequence[MethodRow], metric: str) -> list[str]:
    sentences = ["Intervals are 95%, over seeds."]
    if metric != DEFAULT_METRIC:
        sentences.append(f"Scores are {metric}, and higher counts as better.")
    if metric.startswith("episode_"):
        sentences.append("A score is the mean over the last tenth of the steps.")
    references = {task: own for row in table for task, own in row["references"].items()}
    if any(row["failed"] for row in table):
        sentences.append("A failed seed counts as its task's lowest score, or as its own last one if lower.")
        sentences += ["With a reference, that is its method's lowest, or 0 if lower."] * bool(references)
    if between := [row["method"] for row in table if row["interpolated"]]:
        sentences.append(f"Scores of {', '.join(dict.fromkeys(between))} are interpolated to that step.")
    if left_out := sorted({task for row in table for task in row["tasks_left_out"]}):
        sentences.append(f"Not all methods have scores on {', '.join(left_out)}, so those runs are left out.")
    if any(row["scaled"] for row in table):
        sentences += _scales({task for row in table if row["scaled"] for task in row["tasks"]}, references)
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
    for rows in grouped([row for row in table if row["notes"]], lambda row: row["method"]):
        said = dict.fromkeys(note for row in rows for note in row["notes"])
        paragraphs.append(f"{rows[0]['method']}: {' '.join(said)}")
    return paragraphs


def as_markdown(table: Sequence[MethodRow], metric: str = DEFAULT_METRIC) -> str:
    estimates = _ESTIMATES | (_OVER_TASKS if any(row["references"] for row in table) else {})
    rows = [
        [
            *map(markdown_text, (_name(row), ", ".join(row["tasks"]))),
            *(str(row[key]) for key in _COUNTS),
            *(estimate_text(row[key], metric) for key in estimates),
            markdown_text(_steps(row)),
        ]
        for row in table
    ]
    header = ["method", "tasks", *_COUNTS, *estimates.values(), "at step"]
    return "\n\n".join([markdown_table(header, rows), *map(markdown_text, table_notes(table, metric))])


def _name(row: MethodRow) -> str:
    return row["method"] + f" {_NOT_THE_ENVS_RETURNS}" * ("returns_note" in row)


def seeds_text(row: MethodRow) -> str:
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
            seeds_text(row),
            *(estimate_text(row[key], metric) for key in keys),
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
    first, *others = table_notes(table, metric)
    return [
        f"{subject} on {_where_scored(table)}. {first} "
        f"P(better) is the chance that a run beats a run of {table[0]['method']}.",
        *others,
    ]


def caption(table: Sequence[MethodRow], metric: str) -> str:
    return "\n".join(textwrap.fill(paragraph, 100) for paragraph in _explanations(table, metric))


def as_latex(table: Sequence[MethodRow], metric: str = DEFAULT_METRIC) -> str:
    """For the booktabs package. The best final mean is bold."""
    header, rows = _main_columns(table, metric)
    groups = _rivals(table)
    best = [rivals[0] for rivals in groups if len(rivals) > 1 or len(groups) == 1]
    lines = []
    for row, (name, seeds, *estimates) in zip(table, rows, strict=True):
        numbers = [latex_number(each, is_bold=row in best and not at) for at, each in enumerate(estimates)]
        lines.append(" & ".join([f"{{{latex_text(name)}}}", seeds, *numbers]) + r" \\")
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(' '.join(_explanations(table, metric)))}}}",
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


def csv_text(text: str) -> str:
    """A spreadsheet must not take it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv_names(names: Sequence[str]) -> str:
    """With spaces between them. Among several, one that has a space of its own stands in quotes."""
    return csv_text(" ".join(f'"{name}"' if " " in name and len(names) > 1 else name for name in names))


def csv_cells(found: Estimate | None) -> list[float | str]:
    if not found:
        return ["", "", ""]
    return [found["value"], *(found["interval"] or ("", ""))]


def estimate_columns(*keys: str) -> list[str]:
    return [key + end for key in keys for end in ("", "_low", "_high")]


def csv_file(rows: Iterable[Sequence[object]]) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(rows)
    return file.getvalue()


def as_csv(table: Sequence[MethodRow]) -> str:
    has_notes = any("returns_note" in row for row in table)
    header = ["method", "tasks", "scaled", *_COUNTS, *estimate_columns(*_ESTIMATES), "steps"]
    header += [*["returns_note"] * has_notes, *estimate_columns(*_OVER_TASKS), "scaled_by_runs", "notes"]
    rows: list[Sequence[object]] = [header]
    for row in table:
        cells: list[object] = [csv_text(row["method"]), _csv_names(row["tasks"]), row["scaled"]]
        cells += [row[key] for key in _COUNTS]
        cells += [cell for key in _ESTIMATES for cell in csv_cells(row[key])]
        cells.append(" ".join(str("end" if step is None else step) for step in row["steps"].values()))
        cells += [csv_text(row.get("returns_note", ""))] * has_notes
        cells += [cell for key in _OVER_TASKS for cell in csv_cells(row[key])]
        by_runs = [task for task in row["tasks"] if row["scaled"] and task not in row["references"]]
        rows.append([*cells, _csv_names(by_runs), " ".join(row["notes"])])
    return csv_file(rows)
