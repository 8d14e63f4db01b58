"""Writes the docs' tables of results, and draws their curves, from what the benchmarks have stored.

python -m benchmarks.results_page

A table stands between `<!-- NAME ARGUMENT... -->` and `<!-- end -->`.
"""

import csv
import json
import re
from collections.abc import Callable, Sequence
from statistics import mean, median
from typing import Any

from benchmarks.harness import RESULTS, ROOT, median_ratio, table
from benchmarks.jobs import JOBS

PAGES = sorted((ROOT / "docs").glob("*.md"))
Table = tuple[Sequence[str], list[Sequence[str]]]


def _stored(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())


def _number(value: float, small_digits: int = 1) -> str:
    return f"{value:,.{small_digits if abs(value) < 100 else 0}f}".replace("-", "\N{MINUS SIGN}")


def _against(rates: dict[str, list[float]], ours: str, peers: Sequence[str], limit: str) -> list[str]:
    """Its rate, the fastest of `peers` and the ratio to that, and its share of the limit."""
    race = ["", ""]
    if peers:
        peer = max(peers, key=lambda who: median(rates[who]))
        race = [
            f"{peer.partition(' (')[0]}: {_number(median(rates[peer]))}",
            f"{median_ratio(rates[ours], rates[peer]):.2f}\N{MULTIPLICATION SIGN}",
        ]
    share = f"{median_ratio(rates[ours], rates[limit]):.0%} of {limit.removesuffix(' alone')}"
    return [_number(median(rates[ours])), *race, share]


def speed_table(*jobs: str) -> Table:
    """Rejax has only JAX envs, and the other peers only Gymnasium's."""
    rows: list[Sequence[str]] = []
    for job in jobs:
        stored = _stored(f"speed/{job}")
        rates = stored["rates"]
        for ours in (who for who in rates if who.startswith("fnrl")):
            form = ours.removeprefix("fnrl")
            in_jax = form == ", JAX env"
            peers = [who for who in rates if who.startswith("Rejax" if in_jax else ("SBX", "Stable"))]
            envs = "the bare vector env" if form == ", vector env" else "the bare envs"
            limit = envs if envs in rates and not in_jax else "matrix products alone"
            cells = _against(rates, ours, peers, limit)
            rows.append((f"`{job}`{form}", JOBS[job].sizes, *cells, f"{stored['peak_mib'][ours]:,}"))
    return (
        "Job",
        "Sizes",
        "Steps a second",
        "The fastest peer",
        "Ratio",
        "Share of the limit",
        "Peak MiB",
    ), rows


def doors_table() -> Table:
    rows: list[Sequence[str]] = []
    for door, rates in _stored("doors")["doors"].items():
        ours, limit, *peers = rates
        rows.append((door[0].upper() + door[1:], *_against(rates, ours, peers, limit)))
    return ("Task", "Steps a second", "The fastest peer", "Ratio", "Share of the limit"), rows


def launch_table() -> Table:
    seconds = _stored("launch")["seconds"]
    rows: list[Sequence[str]] = [
        (who, f"{median(own):.1f}", f"{median_ratio(own, seconds['Stable-Baselines3']):.2f}")
        for who, own in seconds.items()
    ]
    return ("Trainer", "Seconds", "Against Stable-Baselines3's time"), rows


def scores_table(*names: str) -> Table:
    """A dagger marks the rows that ran on another machine than the races."""
    results, machine = {name: _stored(f"scores/{name}") for name in names}, _stored("launch")["machine"]
    header, rows = score_rows(results)
    daggers = (" \N{DAGGER}" * (result["machine"] != machine) for result in results.values())
    return header, [(name + dagger, *rest) for (name, *rest), dagger in zip(rows, daggers, strict=True)]


def score_rows(results: dict[str, Any]) -> Table:
    rows: list[Sequence[str]] = []
    for name, result in results.items():
        runs = result["runs"]
        scores = [run.get("success", run["return"]) for run in runs]
        each = ", ".join(_number(score, 2) for score in scores) if len(runs) > 1 else "One seed"
        seconds = f"{median(run['seconds'] for run in runs):,.0f}"
        sizes = (f"{runs[0]['steps']:,}", str(runs[0]["seed"]), f"{result['episodes']:,}")
        rows.append((f"`{name}`", _number(mean(scores), 2), each, *sizes, seconds))
    return ("Name", "Score", "By seed", "Steps", "First seed", "Episodes", "Seconds"), rows


def brief_scores_table(*names: str) -> Table:
    """For an algorithm's own page."""
    _, rows = score_rows({name: _stored(f"scores/{name}") for name in names})
    return ("Name", "Env steps", "The final policy's mean score"), [(row[0], row[3], row[1]) for row in rows]


def comparison_table() -> Table:
    """From the report of `fnrl benchmark mujoco-100k`."""

    def read(name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((RESULTS / "mujoco-100k" / f"{name}.csv").read_text().splitlines()))

    def cell(row: dict[str, str], key: str, digits: int) -> str:
        if not row[key]:
            return ""
        value, low, high = (_number(float(row[key + end]), digits) for end in ("", "_low", "_high"))
        return f"{value} [{low}, {high}]"

    methods, tasks = read("summary"), read("tasks")
    rows: list[Sequence[str]] = [
        (title, *(cell(row, "final_mean", 0) for row in tasks if row["tasks"] == title.lower()))
        for title in ("HalfCheetah", "Hopper", "Walker2d")
    ]
    for title, key in (("Scaled IQM", "final_iqm"), ("Probability of beating SAC", "improvement")):
        rows.append((title, *(cell(row, key, 2) for row in methods)))
    return ("", *(row["method"] for row in methods)), rows


def compiled_table() -> Table:
    rows: list[Sequence[str]] = [
        (f"`{job}`", *(f"{figure:,}" for figure in figures.values()))
        for job, figures in _stored("compile_report").items()
    ]
    columns = (
        "Kernels",
        "CUDA graphs",
        "Collectives",
        "Of those, in a gradient step",
        "Peak MiB on a device",
    )
    return ("Job", *columns), rows


def stored_table(name: str) -> Table:
    def typeset(cell: object) -> str:
        text = re.sub(r"(?<=\d)x(?![a-z])", "\N{MULTIPLICATION SIGN}", str(cell))
        return re.sub(r"(?<![\w-])-(?=\d)", "\N{MINUS SIGN}", text)

    stored = _stored(f"tables/{name}")
    return [*map(typeset, stored["header"])], [[*map(typeset, row)] for row in stored["rows"]]


TABLES: dict[str, Callable[..., Table]] = {
    "speed": speed_table,
    "doors": doors_table,
    "launch": launch_table,
    "scores": scores_table,
    "brief-scores": brief_scores_table,
    "comparison": comparison_table,
    "compiled": compiled_table,
    "stored": stored_table,
}


def filled(page: str) -> str:
    def fill(found: re.Match[str]) -> str:
        name, *arguments = found[1].split()
        return f"<!-- {found[1]} -->\n\n{table(*TABLES[name](*arguments))}\n<!-- end -->"

    return re.sub(r"<!-- (?!end)([^>]+) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)


if __name__ == "__main__":
    from benchmarks.figures import draw_curves

    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    draw_curves()
