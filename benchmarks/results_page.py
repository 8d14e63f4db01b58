"""Writes the tables of docs/results.md from the figures that the benchmarks have stored.

python -m benchmarks.results_page

A table stands between `<!-- NAME ARGUMENT... -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable, Sequence
from statistics import mean, median
from typing import Any

from benchmarks.harness import RESULTS, ROOT, median_ratio, table
from benchmarks.jobs import JOBS

PAGE = ROOT / "docs" / "results.md"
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
    return score_rows({name: _stored(f"scores/{name}") for name in names})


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


TABLES: dict[str, Callable[..., Table]] = {
    "speed": speed_table,
    "doors": doors_table,
    "launch": launch_table,
    "scores": scores_table,
}


def filled(page: str) -> str:
    def fill(found: re.Match[str]) -> str:
        name, *arguments = found[1].split()
        return f"<!-- {found[1]} -->\n\n{table(*TABLES[name](*arguments))}\n<!-- end -->"

    return re.sub(r"<!-- (?!end)([^>]+) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
