"""What each command does. Each returns the text of its result."""

import contextlib
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.cli.cluster import join_job
from fnrl.cli.devices import arrange_cpu, keep_compilations
from fnrl.config.sources import load_config, parse_overrides, presets, split_overrides
from fnrl.config.yaml_text import dump_yaml, parse_yaml
from fnrl.envs.inspection import TRIAL_STEPS, as_config_error, inspect_env
from fnrl.errors import ConfigError, TrainingError
from fnrl.interop.export import export
from fnrl.interop.torch_import import import_torch
from fnrl.runs.api import evaluate, train
from fnrl.runs.plan import Plan
from fnrl.runs.sweep import grid_points, sweep
from fnrl.spaces.tasks import Team
from fnrl.storage.files import to_json
from fnrl.storage.init_from import with_networks_of


def train_command(arguments: Namespace) -> str:
    overrides = parse_overrides(arguments.overrides)
    config = load_config(arguments.config, overrides)
    keep_compilations(arguments.compilation_cache)
    if not join_job(arguments):
        arrange_cpu([config])
    result = train(arguments.config, overrides, arguments.out)
    steps, seconds, compiling = (result.summary[key] for key in ("steps", "seconds", "compile_seconds"))
    lines = [f"{result.out}: {steps:,} steps in {seconds:,.0f} s, of which {compiling:,.0f} s compiling"]
    for run in result.summary["runs"]:
        score = "not evaluated" if run["return"] is None else f"return {run['return']:,.2f}"
        lines.append(f"seed {run['seed']}: " + (f"failed: {run['error']}" if run["failed"] else score))
    return "\n".join(lines)


def sweep_command(arguments: Namespace) -> str:
    texts = split_overrides(arguments.overrides)
    grid = {key: parse_yaml(f"[{text}]", f"the values of `{key}`") for key, text in texts.items()}
    if not (shard := re.fullmatch(r"([0-9]+)/([0-9]+)", arguments.shard)):
        raise ConfigError(f"`--shard` should be I/N, such as 0/4, but is {arguments.shard}")
    keep_compilations(arguments.compilation_cache)
    arrange_cpu([load_config(arguments.config, point) for point in grid_points(grid).values()])
    results = sweep(arguments.config, grid, out=arguments.out, shard=(int(shard[1]), int(shard[2])))
    rows = []
    for result in results:
        scores = [score for score in result.returns.values() if score is not None]
        failed = sum(run["failed"] for run in result.summary["runs"])
        shown = f"{np.mean(scores):,.2f}" if scores else "-"
        rank = (failed, -np.mean(scores) if scores else np.inf)  # a point that diverges is not the best
        rows.append((rank, f"| {result.out.name} | {shown} | {len(result.returns)} | {failed} |"))
    if results and all(run["failed"] for result in results for run in result.summary["runs"]):
        raise TrainingError(f"every run in {arguments.out} failed; each summary.json says how")
    header = ["| point | final return | seeds | failed |", "| --- | --- | --- | --- |"]
    return "\n".join(header + [line for _, line in sorted(rows)])


def compare_command(arguments: Namespace) -> str:
    from fnrl.analysis.comparison import compare  # scipy.stats is slow to import
    from fnrl.analysis.tables import as_csv, as_markdown

    table = compare(*arguments.folders, metric=arguments.metric, task=arguments.task)
    if arguments.json:
        return to_json(table)
    return as_csv(table) if arguments.csv else as_markdown(table, arguments.metric)


def plot_command(arguments: Namespace) -> str:
    from fnrl.analysis.plots import plot  # scipy.stats is slow to import

    plot(
        *arguments.folders,
        out=arguments.out,
        metric=arguments.metric,
        x=arguments.x,
        title=arguments.title,
        task=arguments.task,
    )
    return arguments.out


def check_command(arguments: Namespace) -> str:
    config = load_config(arguments.config, parse_overrides(arguments.overrides))
    plan = Plan(config)
    with contextlib.closing(plan.env), as_config_error():
        warnings = inspect_env(plan.env)
    if config.train.init_from:
        with_networks_of(
            Path(config.train.init_from).expanduser(), plan.iteration.agent_shapes, config.run_seeds
        )
    if not plan.updates:
        warnings.append("`train.steps` ends before the first update, so nothing will be learnt")
    task = plan.task
    holders: dict[str, Any] = {"": task}
    if isinstance(task, Team):
        holders = {f" of {', '.join(map(str, group.names))}": group for group in task.groups}
    facts = [
        *(f"observations{whose}: {holder.observations.space}" for whose, holder in holders.items()),
        *(f"actions{whose}: {holder.actions.space}" for whose, holder in holders.items()),
        f"driver: {'host' if config.env.on_host else 'scan'}",
        f"updates: {plan.updates:,} for each seed",
        f"memory: {plan.memory.describe()}",
        f"env: took {TRIAL_STEPS} random steps",
        *(f"warning: {warning}" for warning in warnings),
    ]
    # As comments, so that the whole output is a config file.
    return dump_yaml(config.stored()) + "\n" + "".join(f"# {' '.join(fact.split())}\n" for fact in facts)


def eval_command(arguments: Namespace) -> str:
    overrides = parse_overrides(arguments.overrides)
    result = evaluate(
        arguments.folder,
        overrides,
        episodes=arguments.episodes,
        seed=arguments.seed,
        best=arguments.best,
        video=arguments.video,
    )
    if arguments.json:
        return to_json(result)
    returns = result["returns"]
    lines = [f"return {result['return']:,.2f} over {len(returns)} episodes (std {np.std(returns):,.2f})"]
    lines += [f"{name}: {own:,.2f}" for name, own in result.get("agent_returns", {}).items()]
    lines += [
        f"seed {run['seed']}: {run['return']:,.2f}" for run in result["runs"] if len(result["runs"]) > 1
    ]
    return "\n".join(lines + [f"seed {seed}: failed" for seed in result["failed_seeds"]])


def export_command(arguments: Namespace) -> str:
    files = export(
        arguments.folder,
        arguments.format,
        arguments.out,
        seed=arguments.seed,
        best=arguments.best,
        trust=arguments.trust,
    )
    return "\n".join(map(str, files))


def import_torch_command(arguments: Namespace) -> str:
    overrides = parse_overrides(arguments.overrides)
    out = import_torch(
        arguments.file, arguments.config, overrides, out=arguments.out, layers=arguments.layers
    ).out
    return f"{out}: score it with `fnrl eval {out}`, or train it further with `fnrl train {out}`"


def list_command(arguments: Namespace) -> str:
    width = max(map(len, presets()))
    headlines = {
        name: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for name, path in presets().items()
    }
    return "\n".join(f"{name:<{width}}  {headline}" for name, headline in headlines.items())
