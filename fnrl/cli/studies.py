"""The commands that train many runs: `sweep`, `benchmark` and `search`."""

import json
import re
import shlex
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fnrl.analysis.markdown import markdown_table, markdown_text
from fnrl.analysis.naming import shown
from fnrl.cli.compilation_cache import keep_compilations
from fnrl.cli.devices import arrange_cpu
from fnrl.cli.sweep_table import sweep_table, was_stopped_by_an_error
from fnrl.cli.terminal import aligned
from fnrl.config.sources import parse_override, split_overrides
from fnrl.config.yaml_text import parse_yaml
from fnrl.errors import ConfigError, FailedWithResult, TrainingError
from fnrl.runs.sweep import load_points, sweep
from fnrl.studies.ranges import is_range

if TYPE_CHECKING:
    from fnrl.studies.searching import SearchResult

_SHOWN_TRIALS = 10


def _shard(text: str) -> tuple[int, int]:
    if not (shard := re.fullmatch(r"([0-9]+)/([0-9]+)", text)):
        raise ConfigError(f"`--shard` should be I/N, such as 0/4, but is {text}")
    return int(shard[1]), int(shard[2])


def sweep_command(arguments: Namespace) -> str:
    texts = split_overrides(arguments.overrides)
    grid = {key: parse_yaml(f"[{text}]", f"the values of `{key}`") for key, text in texts.items()}
    share = _shard(arguments.shard)
    configs = [config for config, _ in load_points(arguments.config, grid, arguments.trust).values()]
    keep_compilations(arguments.compilation_cache, arguments.no_compilation_cache)
    arrange_cpu(configs)
    results = sweep(arguments.config, grid, out=arguments.out, shard=share, trust=arguments.trust)
    if results and all(run["failed"] for result in results for run in result.summary["runs"]):
        raise TrainingError(f"every run in {arguments.out} failed; each summary.json says how")
    table = sweep_table(results, configs[0].eval.best_by, arguments.on_a_terminal)
    if stopped := [result.out.name for result in results if was_stopped_by_an_error(result)]:
        raise FailedWithResult(f"the env raised in {', '.join(stopped)}; each summary.json says how", table)
    return table


def benchmark_command(arguments: Namespace) -> str:
    from fnrl.analysis.tables import as_markdown, caption, ranked  # scipy is slow to import
    from fnrl.studies.benchmark_file import Benchmark
    from fnrl.studies.benchmarking import run_benchmark

    plan, shard = Benchmark(arguments.file, arguments.trust), _shard(arguments.shard)
    keep_compilations(arguments.compilation_cache, arguments.no_compilation_cache)
    if plan.cells:
        arrange_cpu([cell.config for cell in plan.cells], one_at_a_time=True)
    result = run_benchmark(plan, Path(arguments.out).expanduser(), shard, progress=True)
    table, metric = result.summary or result.by_task, plan.metric
    if result.report is None:
        text = f"Shard {arguments.shard} is done. The last one to end writes the report."
    elif arguments.on_a_terminal and table:
        text = f"{aligned(*ranked(table, metric))}\n\n{caption(table, metric)}"
    else:
        text = as_markdown(table, metric)
    text += f"\n\nThe report is {result.report / 'report.html'}" if result.report else ""
    if result.failures:
        lines = (f"\n  {method} on {task}: {error}" for (method, task), error in result.failures.items())
        raise FailedWithResult(f"{len(result.failures)} cell(s) failed:{''.join(lines)}", text)
    return text


def _search_table(result: "SearchResult", on_a_terminal: bool) -> str:
    trials = sorted(result.trials, key=lambda own: (not own.error, len(own.scores), own.scores[-1:]))[::-1]
    header = ["trial", "state", result.metric, *result.best.overrides]
    rows = [
        [str(own.number), own.state, f"{own.scores[-1]:,.2f}" if own.scores else "-"]
        + [f"{value:.3g}" if isinstance(value, float) else shown(value) for value in own.overrides.values()]
        for own in trials[:_SHOWN_TRIALS]
    ]
    if on_a_terminal:
        return aligned(header, rows)
    return markdown_table([*map(markdown_text, header)], [[*map(markdown_text, row)] for row in rows])


def _as_typed(value: object) -> str:
    """On a command line, this gives exactly that value."""
    is_plain_text = (
        isinstance(value, str) and re.fullmatch(r"[\w./:-]+", value) and parse_yaml(value, "") == value
    )
    return str(value) if is_plain_text else json.dumps(value, separators=(",", ": "))


def search_command(arguments: Namespace) -> str:
    from fnrl.analysis.statistics import mean  # scipy is slow to import
    from fnrl.analysis.tables import estimate_text
    from fnrl.studies.searching import Search

    texts = split_overrides(arguments.overrides)
    settings = {key: text if is_range(text) else parse_override(key, text) for key, text in texts.items()}
    search = Search(arguments.config, settings, arguments.trust)
    keep_compilations(arguments.compilation_cache, arguments.no_compilation_cache)
    arrange_cpu([search.typical_config] * max(min(arguments.together, arguments.trials), 1))
    out = Path(arguments.out).expanduser()
    result = search.run(out, arguments.trials, arguments.together, arguments.fresh_seeds, progress=True)
    states = [trial.state for trial in result.trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed"))
    scores = [score for score in result.fresh_scores.values() if score is not None]
    fresh = estimate_text(mean([np.array(scores)]), result.metric) if scores else "no score"
    failed = f", and {lost} more failed" if (lost := len(result.fresh_scores) - len(scores)) else ""
    words = (f"{key}={_as_typed(value)}" for key, value in result.best.overrides.items())
    return (
        f"{_search_table(result, arguments.on_a_terminal)}\n\n"
        f"Of {len(states)} trials, {counts}. The best is trial {result.best.number}:\n\n"
        f"    {shlex.join(words)}\n\n"
        f"On {len(scores)} fresh seed(s) its mean {result.metric} is {fresh}{failed}. "
        f"That run is {result.fresh.out}"
    )
