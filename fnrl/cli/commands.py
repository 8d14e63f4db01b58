"""What each command does. Each returns the text of its result."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from fnrl.cli.check import check_command as check_command
from fnrl.cli.cluster import join_job
from fnrl.cli.compilation_cache import keep_compilations
from fnrl.cli.devices import arrange_cpu
from fnrl.cli.help import completion_command as completion_command
from fnrl.cli.help import explain_command as explain_command
from fnrl.cli.help import schema_command as schema_command
from fnrl.cli.studies import benchmark_command as benchmark_command
from fnrl.cli.studies import search_command as search_command
from fnrl.cli.studies import sweep_command as sweep_command
from fnrl.cli.terminal import aligned
from fnrl.config.presets import headline, presets
from fnrl.config.sources import parse_overrides
from fnrl.evaluation.evaluate import evaluate
from fnrl.evaluation.record import record
from fnrl.runs.api import finished_result, load_for_training, train_with
from fnrl.storage.files import to_json


def train_command(arguments: Namespace) -> str:
    overrides = parse_overrides(arguments.overrides)
    config, out = load_for_training(arguments.config, overrides, arguments.out, arguments.trust)
    if (result := finished_result(config, out)) is None:
        in_a_job = bool(arguments.cluster or arguments.coordinator)
        keep_compilations(arguments.compilation_cache, arguments.no_compilation_cache, in_a_job)
        if not join_job(arguments):
            arrange_cpu([config])
        result = train_with(config, out)
    steps, seconds, compiling = (result.summary[key] for key in ("steps", "seconds", "compile_seconds"))
    lines = [f"{result.out}: {steps:,} steps in {seconds:,.0f} s, of which {compiling:,.0f} s compiling"]
    for run in result.summary["runs"]:
        score = "not evaluated" if run["return"] is None else f"return {run['return']:,.2f}"
        if (success := run.get("metrics", {}).get("eval_success")) is not None:
            score += f", success {success:.2f}"
        lines.append(f"seed {run['seed']}: " + (f"failed: {run['error']}" if run["failed"] else score))
    return "\n".join(lines)


def compare_command(arguments: Namespace) -> str:
    from fnrl.analysis.comparison import compare  # scipy is slow to import
    from fnrl.analysis.tables import as_csv, as_latex, as_markdown, caption, ranked

    table = compare(
        *arguments.folders,
        metric=arguments.metric,
        task=arguments.task,
        labels=arguments.labels,
        at=arguments.at,
        by_task=arguments.by_task,
        suite=arguments.suite,
    )
    if arguments.json:
        return to_json(table)
    if arguments.latex:
        return as_latex(table, arguments.metric)
    if arguments.on_a_terminal and not arguments.csv:
        return f"{aligned(*ranked(table, arguments.metric))}\n\n{caption(table, arguments.metric)}"
    return as_csv(table) if arguments.csv else as_markdown(table, arguments.metric)


def plot_command(arguments: Namespace) -> str:
    from fnrl.analysis.plots import plot  # scipy is slow to import

    plot(
        *arguments.folders,
        out=arguments.out,
        metric=arguments.metric,
        x=arguments.x,
        title=arguments.title,
        labels=arguments.labels,
        smooth=arguments.smooth,
        log_x=arguments.log_x,
        log_y=arguments.log_y,
        profile=arguments.profile,
        all_metrics=arguments.all,
        aggregate=arguments.aggregate,
        suite=arguments.suite,
        at=arguments.at,
        task=arguments.task,
    )
    return arguments.out


def eval_command(arguments: Namespace) -> str:
    overrides = parse_overrides(arguments.overrides)
    result = evaluate(
        arguments.folder,
        overrides,
        episodes=arguments.episodes,
        seed=arguments.seed,
        best=arguments.best,
        video=arguments.video,
        against=arguments.against,
        side=arguments.side,
        trust=arguments.trust,
    )
    if arguments.json:
        return to_json(result)
    returns = result["returns"]
    lines = [f"return {result['return']:,.2f} over {len(returns)} episodes (std {np.std(returns):,.2f})"]
    if result["status"] not in ("finished", "imported") and not arguments.best:
        lines.append(f"of the policy at step {result['step']:,}; the run is {result['status']}")
    parts = result.get("agent_returns", {}) | result.get("side_returns", {})
    lines += [f"{name}: {mean:,.2f}" for name, mean in parts.items()]
    if "success" in result:
        lines.append(f"success {result['success']:.2f}")
    lines += [f"info {key}: {mean:,.4g}" for key, mean in result.get("info", {}).items()]
    lines += [f"sum of {key}: {mean:,.4g}" for key, mean in result.get("info_sum", {}).items()]
    lines += [
        f"seed {run['seed']}: {run['return']:,.2f}" for run in result["runs"] if len(result["runs"]) > 1
    ]
    return "\n".join(lines + [f"seed {seed}: failed" for seed in result["failed_seeds"]])


def record_command(arguments: Namespace) -> str:
    returns = record(
        arguments.folder,
        parse_overrides(arguments.overrides),
        episodes=arguments.episodes,
        out=arguments.out,
        noise=arguments.noise,
        seed=arguments.seed,
        best=arguments.best,
        trust=arguments.trust,
    )
    score = f"return {np.mean(returns):,.2f} (std {np.std(returns):,.2f})"
    return f"{arguments.out}: {len(returns)} episodes, {score}"


def export_command(arguments: Namespace) -> str:
    from fnrl.interop.export import export  # training starts sooner without it

    files = export(
        arguments.folder,
        arguments.format,
        arguments.out,
        seed=arguments.seed,
        best=arguments.best,
        trust=arguments.trust,
        batch=arguments.batch,
    )
    return "\n".join(map(str, files))


def import_torch_command(arguments: Namespace) -> str:
    from fnrl.interop.torch_import import import_torch  # training starts sooner without it

    overrides = parse_overrides(arguments.overrides)
    out = import_torch(
        arguments.file,
        arguments.config,
        overrides,
        out=arguments.out,
        layers=arguments.layers,
        vec_normalize=arguments.vec_normalize,
    ).out
    return f"{out}: score it with `fnrl eval {out}`, or train it further with `fnrl train {out}`"


def _runs_listed(folder: str) -> str:
    from fnrl.analysis.listing import HEADER, list_runs

    rows = [
        HEADER,
        *([" ".join(cell.split()) for cell in row] for row in list_runs(Path(folder).expanduser())),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def list_command(arguments: Namespace) -> str:
    if arguments.folder is not None:
        return _runs_listed(arguments.folder)
    width = max(map(len, presets()))
    return "\n".join(f"{name:<{width}}  {headline(path)}" for name, path in presets().items())
