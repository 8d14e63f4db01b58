"""Reads fnrl's own run folders."""

import functools
import json
import logging
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from fnrl.analysis.notes import note_cut_last_row
from fnrl.analysis.run import Row, Run
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import read_yaml
from fnrl.errors import ConfigError
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.folder import read_summary

log = logging.getLogger("fnrl")

_NOT_OF_THE_METHOD = ("seed", "seeds", "env.id", "env.factory", "env.kwargs")
_ROW_START = '{"step"'
_DECODER = json.JSONDecoder()


def _is_ours(path: Path) -> bool:
    """Whether a JSON file names one of fnrl's formats. Other tools write a summary.json too."""
    try:
        return bool(json.loads(path.read_bytes())["format"].startswith("fnrl-"))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


def _has_our_config(folder: Path) -> bool:
    try:
        config = read_yaml(folder / "config.yaml")
    except ConfigError:
        return False
    return isinstance(config, dict) and {"format_version", "env", "agent"} <= config.keys()


def is_run_folder(folder: Path) -> bool:
    """A run is one even if its summary is lost."""
    if _is_ours(folder / "summary.json") or Checkpoints(folder).are_ours():
        return True
    has_results = any((folder / name).exists() for name in ("metrics.jsonl", "checkpoints", "summary.json"))
    return has_results and _has_our_config(folder)


def lost_summary(folder: Path) -> str:
    """What is wrong with a run's summary.json, and the way out."""
    path = folder / "summary.json"
    fault = f"{path} is cut short or damaged" if path.exists() else f"{path} is missing"
    if any(folder.glob("checkpoints/[0-9]*")):
        return f"{fault}. `fnrl train {shlex.quote(str(folder))}` rebuilds it from the checkpoints."
    return f"{fault}, and the run has no checkpoint to rebuild it from."


def _rows_of_broken_line(line: str, place: str) -> Iterator[object]:
    """A resume by fnrl 0.1.0 could write a row straight after another, or after the start of one."""
    text = line.strip()
    while text:
        try:
            row, end = _DECODER.raw_decode(text)
        except json.JSONDecodeError as error:
            end = text.find(_ROW_START, 1)
            if end > 0:
                log.warning("%s: a row that was cut short is left out.", place)
            elif text.startswith("{") and not text.endswith("}") and not line.endswith("\n"):
                note_cut_last_row(place)
                return
            else:
                raise ConfigError(
                    f"cannot read {place}: it is not a whole JSON row ({error.msg}). Mend or delete the line."
                ) from None
        else:
            yield row
        text = text[end:].lstrip()


def _lines(path: Path) -> Iterator[str]:
    if path.exists():
        # A byte that is not UTF-8 then spoils only its line, which the JSON parser names.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from file


def _read_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_lines(path), 1):
        try:
            rows = [json.loads(line)]
        except json.JSONDecodeError:
            if "\0" in line.strip("\0\n") and number == 1:
                raise ConfigError(f"cannot read {path}: it is not UTF-8. Save the file as UTF-8.") from None
            rows = list(_rows_of_broken_line(line, f"{path}, line {number}"))
        for row in rows:
            if not (
                isinstance(row, dict)
                and isinstance(row.get("step"), int | float)
                and isinstance(row.get("seed"), int | float)
            ):
                raise ConfigError(
                    f"cannot read {path}, line {number}: a row should be a JSON object "
                    "with numbers for `step` and `seed`"
                )
            yield row


def _wrapper_note(wrappers: list[dict[str, str]]) -> str | None:
    """For summaries written before they had a `returns_note`."""
    for wrapper in wrappers:
        if re.search(r"[:.]NormalizeReward\w*$", wrapper["name"]):
            return f"Returns are normalised by {wrapper['name']}, and are not the env's own."
    return None


def read_run_folder(folder: Path) -> list[Run]:
    if not _is_ours(folder / "summary.json"):
        raise ConfigError(lost_summary(folder))
    summary = read_summary(folder)
    config = load_config(folder / "config.yaml").essential()
    if "action_masks" not in read_yaml(folder / "config.yaml")["env"]:  # type: ignore[index]
        config["env.action_masks"] = True  # or an older run would be another method than its newer seeds
    path = folder / "metrics.jsonl"
    rows = functools.partial(_read_rows, path)
    # It holds a wall-clock time, so only a copy of the folder has the same.
    first_row = next(filter(None, map(str.strip, _lines(path))), summary.get("seconds"))
    finished = summary["status"] in ("finished", "stopped")
    steps = summary.get("steps")
    runs = []
    for result in summary["runs"]:
        # fnrl 0.1.0 stored a final evaluation of NaN as no return, and did not mark the seed as failed.
        not_finite = finished and result["return"] is None and result.get("evaluated_step", -1) == steps
        failed = result["failed"] or summary["status"] == "failed" or not_finite
        runs.append(
            Run(
                method=str(folder),
                task=config["env.factory"] or config["env.id"],
                seed=result["seed"],
                log=rows,
                folder=folder,
                final=result["return"] if finished and not failed else None,
                best=result.get("best_return"),
                steps=steps,
                finished=finished,
                failed=failed,
                returns_note=summary.get("returns_note", _wrapper_note(config["env.wrappers"])),
                origin=first_row,
                settings={key: value for key, value in config.items() if key not in _NOT_OF_THE_METHOD},
                env_kwargs=config["env.kwargs"],
            )
        )
    return runs
