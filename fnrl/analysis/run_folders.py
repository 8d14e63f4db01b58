"""Reads fnrl's own run folders."""

import functools
import logging
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fnrl.analysis.csv_columns import note_cut_last_row
from fnrl.analysis.run import Played, Row, Run, repeated_steps
from fnrl.config.schema import essential
from fnrl.config.yaml_text import parse_yaml, read_yaml
from fnrl.errors import ConfigError
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.folder import summary_if_any
from fnrl.storage.metrics_log import rows_in
from fnrl.storage.migrations.summary import first_returns_note
from fnrl.storage.progress import Record
from fnrl.storage.record import stored_config
from fnrl.training.config import EvalConfig

log = logging.getLogger("fnrl")

_NOT_OF_THE_METHOD = (
    "seed",
    "seeds",
    "env.id",
    "env.factory",
    "env.kwargs",
    "env.trial",
    "env.team",
    "env.seed_argument",
)


def _has_our_config(folder: Path) -> bool:
    try:
        config = read_yaml(folder / "config.yaml")
    except ConfigError:
        return False
    return isinstance(config, dict) and {"format_version", "env", "agent"} <= config.keys()


def is_run_folder(folder: Path) -> bool:
    """A run is one even if its summary is lost."""
    if summary_if_any(folder) or Checkpoints(folder).are_ours():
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


def _lines(path: Path) -> Iterator[str]:
    if path.exists():
        # A byte that is not UTF-8 then spoils only its line, which the JSON parser names.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from file


def _read_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_lines(path), 1):
        rows = list(rows_in(line))
        yield from (row for row in rows if row and isinstance(row.get("seed"), int | float))
        if all(row and isinstance(row.get("seed"), int | float) for row in rows):
            continue
        if number == 1 and "\0" in line.strip("\0\n"):
            raise ConfigError(f"cannot read {path}: it is not UTF-8. Save the file as UTF-8.")
        is_being_written = line.startswith("{") and not line.endswith(("\n", "}"))
        if None not in rows or not (is_being_written or any(rows)):
            raise ConfigError(
                f"cannot read {path}, line {number}: a row should be a whole JSON object with numbers for "
                "`step` and `seed`. Fix or delete the line."
            )
        note_cut_last_row(f"{path}, line {number}")


def _envs_of(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of training's env, and of evaluation's."""
    training = {key.removeprefix("env."): value for key, value in settings.items() if key.startswith("env.")}
    changes = settings["eval.env"]
    replaced = {"id": None, "factory": None} if changes.get("id") or changes.get("factory") else {}
    return training, training | replaced | changes | {
        "kwargs": training["kwargs"] | changes.get("kwargs", {})
    }


def _name(env: Mapping[str, Any]) -> str:
    return str(env["factory"] or env["id"])


def _arguments(env: Mapping[str, Any], has_other_returns: bool) -> dict[str, object]:
    """Wrappers belong to the method, unless they set a time limit or make the returns."""
    arguments = dict(env["kwargs"])
    for wrapper in env["wrappers"]:
        if limit := wrapper["kwargs"].get("max_episode_steps"):
            arguments["max_episode_steps"] = limit
    if has_other_returns or (env["score"] == "wrapped" and env["wrappers"]):
        arguments["returns_of"] = "+".join(
            f"{wrapper['name'].rpartition(':')[2]}{wrapper['kwargs'] or ''}" for wrapper in env["wrappers"]
        )
    return arguments


def _method_settings(settings: Mapping[str, Any], scored_on: Mapping[str, Any]) -> dict[str, object]:
    """Training on another env than the one that gives the score is a part of the method."""
    training, _ = _envs_of(settings)
    method = {key: value for key, value in essential(settings).items() if key not in _NOT_OF_THE_METHOD}
    if _name(training) != _name(scored_on):
        method["env.id"] = _name(training)
    for key, value in scored_on["kwargs"].items():
        if repr(training["kwargs"].get(key)) != repr(value):
            method[f"env.kwargs.{key}"] = training["kwargs"].get(key)
    return dict(sorted(method.items()))


def read_run_folder(folder: Path, by_evaluation: bool) -> list[Run]:
    """Their task is evaluation's env if `by_evaluation`, and else training's."""
    if not (summary := summary_if_any(folder)):
        raise ConfigError(lost_summary(folder))
    record = Record.model_validate(summary["record"]) if summary["record"] else None
    if record:
        settings = parse_yaml(record.settings, f"the record of {folder}")
    else:
        settings = stored_config(folder).shareable()
        if "action_masks" not in read_yaml(folder / "config.yaml")["env"]:  # type: ignore[index]
            settings["env.action_masks"] = (
                True  # or an older run would be another method than its newer seeds
            )
        settings |= {"network.grid_images": True} if "network.grid_images" in settings else {}  # likewise
    env = _envs_of(settings)[by_evaluation]
    returns_note = summary["returns_note"] or (None if record else first_returns_note(env["wrappers"]))
    identity = (record.evaluation_env if by_evaluation else record.env) if record else None
    cap = EvalConfig(max_steps=settings["eval.max_steps"]).step_cap(identity.time_limit if identity else None)
    # A summary without a record does not count the episodes that were stopped.
    may_be_capped = not record and cap != EvalConfig().step_cap(None)
    played = Played(
        arguments=_arguments(env, returns_note is not None),
        setup=repr({key: value for key, value in env.items() if key != "workers"}),
        identity=identity,
        cap=cap * env["action_repeat"] if by_evaluation else None,
        was_capped=may_be_capped or any(result.get("capped_episodes") for result in summary["runs"]),
    )
    path = folder / "metrics.jsonl"
    rows = functools.partial(_read_rows, path)
    # It holds a wall-clock time, so only a backup of the folder has the same.
    first_row = next(filter(None, map(str.strip, _lines(path))), summary.get("seconds"))
    finished = summary["status"] in ("finished", "stopped")
    repeat = settings["env.action_repeat"]
    return [
        Run(
            method=str(folder),
            task=_name(env),
            seed=result["seed"],
            log=rows,
            folder=folder,
            final=result["return"] if finished and not result["failed"] else None,
            best=(result.get("best_metrics") or {}) | {"eval_return": result.get("best_return")},
            steps=summary.get("steps") and summary["steps"] * repeat,
            step_scale=repeat,
            step_unit=repeated_steps(repeat),
            env=_name(env),
            evaluated_since=record.evaluated_since if record else 0,
            finished=finished,
            failed=result["failed"] or summary["status"] == "failed",
            error=result.get("error"),
            returns_note=returns_note,
            origin=first_row,
            settings=_method_settings(settings, env),
            played=played,
        )
        for result in summary["runs"]
    ]
