"""`fnrl.benchmark`: checks every cell, trains those that are not finished, and writes the report."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fnrl.analysis.benchmark_folder import (
    FILE,
    REPORT,
    Manifest,
    benchmark_runs,
    later_seeds_folder,
    read_manifest,
)
from fnrl.analysis.comparison import MethodRow
from fnrl.analysis.reading import outside_results
from fnrl.analysis.report import Report
from fnrl.analysis.scores import final_scores
from fnrl.config.schema import Config
from fnrl.config.sources import Source
from fnrl.errors import ConfigError, TrainingError
from fnrl.policies.trust import training_code
from fnrl.runs.same_run import OtherSettings, last_step_of, settled
from fnrl.runs.together import check_shard, planned_batches, train_together
from fnrl.settings.user_code import import_module, working_directory_importable
from fnrl.storage.files import writing_to
from fnrl.storage.folder import is_run_folder, summary_if_any
from fnrl.storage.launches import edited_since
from fnrl.storage.record import as_trained
from fnrl.studies.benchmark_file import Benchmark, Cell, folder_name

log = logging.getLogger("fnrl")


@dataclass(frozen=True)
class BenchmarkResult:
    """What `fnrl.benchmark` gives.

    Attributes:
        out: The benchmark's folder, which `fnrl.compare` and `fnrl.plot` read.
        report: The report's folder. It is `None` while other shards are still training.
        summary: The report's rows over all tasks, as `fnrl.compare` gives them.
        by_task: Its rows of raw scores, for each method on each task.
        failures: The error of each `(method, task)` that failed.
    """

    out: Path
    report: Path | None
    summary: list[MethodRow]
    by_task: list[MethodRow]
    failures: dict[tuple[str, str], str]


def _folders(root: Path, cell: Cell) -> dict[Path, Config]:
    """One run folder, and another for each time that the benchmark has gained seeds."""
    first = root / folder_name(cell.method) / folder_name(cell.task)
    folders, path, seed, end = {}, first, cell.config.seed, cell.config.run_seeds.stop
    while seed < end:
        trained = as_trained(path) if is_run_folder(path) else None
        count = trained.settings["seeds"] if trained else end - seed
        folders[path] = settled(cell.config.with_values({"seed": seed, "seeds": count}), path)
        seed += count
        path = later_seeds_folder(first, seed)
    return folders


def _check_folder(root: Path) -> None:
    if root.is_file() or is_run_folder(root):
        raise ConfigError(f"{root} is a file or a single run. Choose another folder for the benchmark.")
    if not read_manifest(root) and any((root / name).exists() for name in (FILE, REPORT)):
        raise ConfigError(f"{root} has a {FILE} or a {REPORT} that is no benchmark's. Choose another folder.")


def _check_scoring(root: Path, manifest: Manifest, cells: Sequence[Cell]) -> None:
    """What would stop the report has to stop the training, too."""
    for cell in cells:
        steps = last_step_of(cell.config) * cell.config.env.action_repeat
        if isinstance(manifest.at, int) and 0 < steps < 0.99 * manifest.at:
            raise ConfigError(f"`at` is {manifest.at:,}, but {cell.method} on {cell.task} ends at {steps:,}")
        if manifest.metric.startswith("eval_") and not cell.config.eval.episodes:
            raise ConfigError(
                f"{cell.method} on {cell.task} has no `eval.episodes`, and so would get no score"
            )
    if cells and (outside := {name: entry for name, entry in manifest.methods.items() if entry.results}):
        alone, metric = manifest.model_copy(update={"methods": outside}), manifest.metric
        runs = benchmark_runs(root, alone, metric, lambda path: outside_results(path, metric), root)
        final_scores(runs, metric, manifest.at)


def _unfinished(root: Path, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Path, Config]]:
    for cell in cells:
        try:
            folders = _folders(root, cell)
            yield from ((cell, path, folders[path]) for batch in planned_batches(folders) for path in batch)
        except OtherSettings as error:
            way_out = "Give the method or the task another name, or delete that folder."
            raise ConfigError(f"{cell.method} on {cell.task}: {error.difference}{way_out}") from error
        except ConfigError as error:
            raise ConfigError(f"{cell.method} on {cell.task}: {error}") from error


def _error_in(summary: Mapping[str, object]) -> str | None:
    """Its last line, since an env's error comes with a traceback."""
    return str(summary.get("error")).strip().splitlines()[-1] if summary.get("status") == "failed" else None


def _edited_code(root: Path, cells: Sequence[Cell]) -> list[str]:
    """A cell is not trained again for that, since the edit may be a comment, or another method's."""
    tasks: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        modules = [code.name.partition(":")[0] for code in training_code(cell.config)]
        for module in modules:
            with contextlib.suppress(ConfigError):  # a finished cell needs none of them
                import_module(module, "a cell")
        launches = [own for path in _folders(root, cell) for own in summary_if_any(path).get("launches", ())]
        for module in edited_since(launches, modules):
            tasks.setdefault((cell.method, module), []).append(cell.task)
    return [
        f"{method} was trained on {', '.join(own)} before `{module}` was last edited. If the edit changes "
        f"it, delete those cells in {folder_name(method)}/ to train them again."
        for (method, module), own in tasks.items()
    ]


def run_benchmark(plan: Benchmark, root: Path, shard: tuple[int, int], progress: bool) -> BenchmarkResult:
    check_shard(shard, "benchmark")
    _check_folder(root)
    manifest = plan.manifest(root)
    _check_scoring(root, manifest, plan.cells)
    for method, keys in {cell.method: cell.dropped for cell in plan.cells if cell.dropped}.items():
        log.warning(
            "%s trains without %s, which it does not have.", method, ", ".join(f"`{k}`" for k in keys)
        )
    share = plan.cells[shard[0] :: shard[1]]
    if share:
        log.info("Checking %s cell(s).", len(share))
    to_train = list(_unfinished(root, share))
    with writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
        manifest.write(root)

    failures = {}
    for number, (cell, path, config) in enumerate(to_train, 1):
        log.info("Training %s on %s, which is %s of %s.", cell.method, cell.task, number, len(to_train))
        try:
            train_together({path: config}, progress, outlasted=Exception)
        except (ConfigError, TrainingError) as error:  # it left no summary, as when another job has the cell
            log.warning("%s on %s failed: %s", cell.method, cell.task, error)
            failures[cell.method, cell.task] = str(error)

    is_waiting = False
    for cell in plan.cells:
        for summary in map(summary_if_any, _folders(root, cell)):
            is_waiting |= summary.get("status") not in ("finished", "stopped", "failed")
            if reason := _error_in(summary):
                failures[cell.method, cell.task] = reason
    if is_waiting and shard[1] > 1:
        own = {(cell.method, cell.task) for cell in share}
        return BenchmarkResult(root, None, [], [], {key: why for key, why in failures.items() if key in own})
    for remark in (remarks := _edited_code(root, plan.cells)):
        log.warning("%s", remark)
    report = Report(root, manifest, failures, remarks)
    with writing_to(root):
        return BenchmarkResult(root, report.write(), report.summary, report.by_task, failures)


@working_directory_importable()
def benchmark(
    file: Source,
    out: str | os.PathLike[str],
    *,
    shard: tuple[int, int] = (0, 1),
    progress: bool = True,
    trust: bool | None = None,
) -> BenchmarkResult:
    """Train every method on every task, and write the tables and figures of their comparison.

    Called again, it resumes, and trains only what is not finished. A cell that fails does not stop the rest.

    Args:
        file: A benchmark's YAML file, the name of one that comes with fnrl, or its content as a dict.
        out: Gets a run folder `<method>/<task>` for each cell, and `report/`.
        shard: With `(i, n)`, train only every `n`th cell, from the `i`th. The last to end writes the report.
        progress: Whether to show each cell's progress.
        trust: As for `train`, if a `base` is a run folder.

    Examples:
        >>> study = {
        ...     "seeds": 1,
        ...     "tasks": {"pendulum": {"env.id": "Pendulum-v1", "train.steps": 1_100}},
        ...     "methods": {"SAC": {"base": "sac-pendulum"}},
        ... }
        >>> fnrl.benchmark(study, "runs/study", progress=False).failures
        {}
    """
    return run_benchmark(Benchmark(file, trust), Path(out).expanduser(), shard, progress)
