"""Finds runs under folders, each once: fnrl's own, a benchmark's, and other trainers' logs and scores."""

import csv
import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fnrl.analysis.benchmark_folder import benchmark_runs, enclosing_benchmark
from fnrl.analysis.event_files import read_event_folder
from fnrl.analysis.matching import match_tasks, with_references
from fnrl.analysis.naming import name_methods, name_one_task, name_tasks
from fnrl.analysis.run import DEFAULT_METRIC, Run, grouped, is_evaluation, logged_rows
from fnrl.analysis.run_folders import is_run_folder, lost_summary, read_run_folder
from fnrl.analysis.score_files import LAYOUTS, read_score_file
from fnrl.analysis.stable_baselines import Log, as_seeds, read_log_folder
from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")

Folders = Sequence[str | os.PathLike[str]]
TidyRow = dict[str, str | float | None]


def _note_unreadable(error: OSError) -> None:
    log.warning("%s is left out: %s.", error.filename, error.strerror)


def folders_under(root: Path) -> Iterator[Path]:
    """Links are followed last, so that a folder with a link such as `latest` goes by its real name."""
    seen: set[Path] = set()
    tops = deque([root] if root.is_dir() else [])
    while tops:
        for name, children, files in os.walk(tops.popleft(), onerror=_note_unreadable):
            folder = Path(name)
            if folder.resolve() in seen:
                children.clear()
                continue
            seen.add(folder.resolve())
            yield folder
            children.sort()
            for link in filter(Path.is_symlink, (folder / entry for entry in (*children, *files))):
                if not os.path.exists(link):
                    log.warning("%s is left out: it is a link to nothing.", link)
                # A link upwards would bring in the other methods.
                elif link.is_dir() and link.resolve() not in (*root.parents, *folder.resolve().parents):
                    tops.append(link)


def _runs_under(root: Path, by_evaluation: bool) -> list[Run]:
    ours: list[Run] = []
    theirs: list[Log] = []
    without_summary: list[Path] = []
    others: list[Path] = []
    for folder in sorted(folders_under(root)):
        try:
            if not is_run_folder(folder):
                others.append(folder)
                if found := read_log_folder(folder):
                    theirs.append(found)
            elif (folder / "summary.json").exists():
                ours += read_run_folder(folder, by_evaluation)
            else:
                without_summary.append(folder)
        except ConfigError:
            raise
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise ConfigError(f"cannot read the run in {folder}: {type(error).__name__}: {error}") from None
    run_folders = {*without_summary, *(run.folder for run in ours)}
    others = [folder for folder in others if run_folders.isdisjoint(folder.parents)]
    with_events = [folder for folder in others if any(folder.glob("*tfevents*"))]
    ours += filter(None, (read_event_folder(folder, not theirs) for folder in with_events))
    if not ours and not theirs:
        files = [
            path for folder in others for path in sorted(folder.glob("*.[cC][sS][vV]")) if path.is_file()
        ]
        ours = [run for path in files for run in read_score_file(path) or ()]
    if not ours and not theirs:
        nothing = (
            f"{root} holds no run folder, monitor.csv, evaluations.npz or progress.csv, and no TensorBoard "
            "events or CSV file of scores that fnrl knows"
        )
        raise ConfigError("\n".join(map(lost_summary, without_summary)) or nothing)
    for folder in without_summary:
        log.warning("A run is left out: %s", lost_summary(folder))
    return sorted(ours + as_seeds(theirs), key=lambda run: run.folder)


def _is_backup(run: Run, original: Run) -> bool:
    """It may have been made before the original got as far as it has."""
    if run.origin is None or run.origin != original.origin:
        return False
    return run.steps != original.steps or run.final in (None, original.final)


def _each_once(runs: Sequence[Run]) -> list[Run]:
    """Of a seed's backups and repeats, the one that got furthest stays. They are not independent runs."""
    left_out: set[Run] = set()
    notes: list[str] = []
    for alike in grouped(runs, lambda run: (run.task, run.settings, run.seed)):
        alike.sort(key=lambda run: (-(run.steps or 0), not run.finished, len(str(run.folder))))
        kept: list[Run] = []
        for run in alike:
            if original := next((other for other in kept if _is_backup(run, other)), None):
                notes.append(f"{run.folder} is a copy of {original.folder}, so the run is counted once.")
            elif kept and run.seed is not None:
                notes.append(f"{run.folder} repeats a seed of {kept[0].folder}, which is counted once.")
            else:
                kept.append(run)
        left_out |= set(alike) - set(kept)
    for note in dict.fromkeys(notes):  # once for a folder, not for each of its seeds
        log.warning("%s", note)
    return [run for run in runs if run not in left_out]


def _keep_files_apart(roots: Mapping[Run, Path]) -> None:
    """A method may be spread over files or benchmarks, unless they hold one run, or a folder has its name."""
    for method in grouped(roots, lambda run: run.method):
        seeded = [run for run in method if run.seed is not None]
        repeats = len({(run.task, run.seed) for run in seeded}) < len(seeded)
        if repeats or not all(run.is_labelled for run in method):
            for run in filter(lambda run: run.is_labelled, method):
                source = run.folder if run.place is None else roots[run]
                run.method = f"{os.path.relpath(source)}/{run.method}"


def _runs_at(path: Path, metric: str) -> list[Run]:
    if not path.is_file():
        return _runs_under(path, is_evaluation(metric))
    if "tfevents" in path.name:
        raise ConfigError(f"{path} is a part of a TensorBoard log. Give its folder.")
    if (runs := read_score_file(path)) is None:
        raise ConfigError(f"cannot read {path}: it should be a UTF-8 CSV file with the columns {LAYOUTS}")
    return runs


def _with_methods(runs: list[Run], root: Path, name: str) -> list[Run]:
    """A file of scores and a benchmark name their methods, and a folder of runs does not."""
    if all(run.is_labelled for run in runs):
        return runs
    runs = _each_once(runs)
    name_methods(runs, root, name)
    return runs


def outside_results(path: Path, metric: str) -> list[Run]:
    """What a benchmark's method may name in place of settings."""
    if not path.exists():
        raise ConfigError(f"the benchmark's results {path} do not exist")
    runs = _runs_at(path, metric)
    name_tasks(runs)
    return _with_methods(runs, path, path.name)


def _found_at(root: Path, metric: str) -> list[Run]:
    if root.is_file() or not (benchmark := enclosing_benchmark(root)):
        return _runs_at(root, metric)
    if runs := benchmark_runs(*benchmark, metric, lambda path: outside_results(path, metric), root):
        return runs
    raise ConfigError(f"{root} holds no run yet")


def read_runs(
    paths: Folders, task: str | None = None, metric: str = DEFAULT_METRIC, suite: str | None = None
) -> list[Run]:
    """Each folder is one method, unless it is a benchmark's, or holds several settings for one task.

    A task is the env that `metric` was measured on. With `task`, all the runs are taken as that one task.
    `suite` gives its tasks their references.
    """
    roots = list(dict.fromkeys(Path(path).expanduser().resolve() for path in paths))
    if not roots:
        raise ConfigError("there is no folder to read")
    found = {root: _found_at(root, metric) for root in roots}
    everything = [run for under_root in found.values() for run in under_root]
    if task is None:
        name_tasks(everything)
    else:
        for root, runs in found.items():
            methods = grouped([run for run in runs if run.is_labelled], lambda run: run.method)
            if any(len({run.task for run in own}) > 1 for own in methods):
                raise ConfigError(f"{root} has a method on several tasks, which cannot all be named {task}")
        name_one_task(everything, task)
    distinct_names = len({root.name for root in roots}) == len(roots)
    for root in roots:
        found[root] = _with_methods(found[root], root, root.name if distinct_names else os.path.relpath(root))
    runs = [run for under_root in found.values() for run in under_root]
    _keep_files_apart({run: root for root, under_root in found.items() for run in under_root})
    match_tasks(runs)
    return with_references(runs, suite)


def load_runs(*folders: str | os.PathLike[str]) -> list[TidyRow]:
    """Every logged entry, with its `method`, `task` and `seed`: a tidy table for `pandas.DataFrame`.

    Args:
        folders: Each is a folder of runs or of another trainer's logs, a benchmark's, or a file of scores.

    Examples:
        >>> last = fnrl.load_runs("runs/sac")[-1]
        >>> last["task"], last["seed"], last["step"]
        ('Pendulum-v1', 0, 1100)
    """
    runs = read_runs(folders)
    rows: dict[Run, list[TidyRow]] = {run: [] for run in runs}
    for run, row in logged_rows(runs):
        rows[run].append({"method": run.method, "task": run.task, "seed": run.seed, **row})
    return [row for run in runs for row in rows[run]]
