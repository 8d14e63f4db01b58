"""`fnrl list DIR`: a line for each run under a folder."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fnrl.analysis.naming import shown
from fnrl.analysis.reading import folders_under
from fnrl.analysis.run_folders import is_run_folder
from fnrl.config.yaml_text import parse_yaml
from fnrl.errors import ConfigError
from fnrl.storage.folder import read_summary
from fnrl.storage.metrics_log import rows_in
from fnrl.storage.record import stored_config

HEADER = ("run", "status", "steps", "score", "age", "settings that differ")
_LAST_BYTES = 2**16  # of a log, in which its newest rows are looked for
_UNITS = {"d": 86_400, "h": 3_600, "min": 60, "s": 1}


class _Found(NamedTuple):
    cells: list[str]
    settings: dict[str, Any]
    given: set[str]


def _age(folder: Path) -> str:
    """Since the run last wrote. One that was killed still says `running`, and only this tells."""
    written = max(path.stat().st_mtime for path in (folder, *folder.glob("*.json*")))
    seconds = max(time.time() - written, 1)
    return next(f"{seconds // size:.0f} {unit}" for unit, size in _UNITS.items() if seconds >= size)


def _newest_rows(folder: Path) -> list[dict[str, Any]]:
    if not (path := folder / "metrics.jsonl").is_file():
        return []
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _LAST_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()
    return [row for line in lines for row in rows_in(line) if row]


def _describe(folder: Path) -> _Found:
    try:
        summary = read_summary(folder)
        if record := summary["record"]:
            settings, given = parse_yaml(record["settings"], f"the record of {folder}"), set(record["given"])
        else:
            config = stored_config(folder)
            settings, given = config.shareable(), set(config.given)
    except ConfigError:
        return _Found(["unreadable", "", "", _age(folder)], {}, set())
    status, steps = summary["status"], summary["steps"]
    scores = {run["seed"]: run["return"] for run in summary["runs"] if not run["failed"]}
    for row in _newest_rows(folder) if status in ("running", "interrupted") else ():  # it is ahead of that
        steps = max(steps, row["step"])
        if row.get("seed") in scores and "eval_return" in row:
            scores[row["seed"]] = row["eval_return"]
    if status != "failed" and (failed := len(summary["runs"]) - len(scores)):
        status += f", {failed} of {len(summary['runs'])} seeds failed"
    known = [score for score in scores.values() if score is not None]
    planned = f" of {settings['train.steps']:,}" * (steps < settings["train.steps"])
    score = f"{np.mean(known):,.2f}" if known else "-"
    return _Found([status, f"{steps:,}{planned}", score, _age(folder)], settings, given)


def list_runs(root: Path) -> list[list[str]]:
    """Rows under `HEADER`. Only keys that some run was given are shown, and not the defaults that follow."""
    if not root.is_dir():
        raise ConfigError(f"{root} is not a folder. Without one, `fnrl list` shows the presets.")
    found = {folder: _describe(folder) for folder in sorted(folders_under(root)) if is_run_folder(folder)}
    if not found:
        raise ConfigError(f"{root} holds no run folder")
    readable = [run for run in found.values() if run.settings]
    keys = sorted(set().union(*(run.given for run in readable)) - {"train.steps"})
    differing = [
        key for key in keys if len({repr(r.settings[key]) for r in readable if key in r.settings}) > 1
    ]
    return [
        [
            root.name if folder == root else folder.relative_to(root).as_posix(),
            *run.cells,
            " ".join(f"{key}={shown(run.settings[key])}" for key in differing if key in run.settings),
        ]
        for folder, run in found.items()
    ]
