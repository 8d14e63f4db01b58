"""One seed's result, whichever trainer logged it, and the columns of its log."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from fnrl.envs.identity import EnvIdentity
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion

DEFAULT_METRIC = "eval_return"

Row = Mapping[str, float | None]
Table = dict[str, np.ndarray]  # columns of one length, one of them `step`, in its order
Item = TypeVar("Item")
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Played:
    """What a run knows of the env that it was scored on, beyond its name. Lengths are in the env's steps.

    arguments  What the config says of it, such as `env.kwargs`.
    setup      All the settings of the env, under which alone `identity` compares with another run's.
    cap        The step at which evaluation stops an episode, and `was_capped` whether it did.
    """

    arguments: Mapping[str, object] = field(default_factory=dict)
    setup: str = ""
    identity: EnvIdentity | None = None
    cap: int | None = None
    was_capped: bool = False


@dataclass(eq=False)
class Run:
    """One seed. Its log is read only on demand, and a row at a time, because it can outgrow memory."""

    method: str
    task: str
    seed: int | str | None
    log: Callable[[], Iterable[Row]]  # shared by the seeds of a folder, whose rows it mixes
    folder: Path = Path()
    final: float | None = None  # the evaluation return; `None` if the run is unfinished or failed
    best: Mapping[str, float | None] = field(default_factory=dict)  # the best policy's held-out metrics
    steps: int | None = None  # where its final evaluation belongs, in the env's own steps
    action_repeat: int = 1  # the env's own steps for each one in the log
    evaluated_since: int = 0  # the log's evaluations up to this step played another task
    finished: bool = True
    failed: bool = False
    returns_note: str | None = None  # why its returns are not the env's own
    origin: Hashable = None  # equal for backups of one run; `None` if the log cannot tell
    settings: dict[str, object] = field(default_factory=dict)
    played: Played = Played()
    is_labelled: bool = False  # whether the user chose its method's name


class Curve(NamedTuple):
    """A metric against the env's own steps, seconds or updates, in order. A logged null is NaN."""

    x: np.ndarray
    y: np.ndarray
    episodes: np.ndarray  # how many each value is the mean of, where the log says

    def finite(self) -> "Curve":
        return Curve(*(column[np.isfinite(self.y)] for column in self))


def is_evaluation(metric: str) -> bool:
    return metric.startswith("eval_")


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """In the order of first appearance. Keys are compared as text, since settings hold lists and NaN."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return list(groups.values())


def table_rows(table: Table) -> Iterator[dict[str, float]]:
    for start in range(0, len(table["step"]), _ROWS_AT_ONCE):
        columns = [column[start : start + _ROWS_AT_ONCE].tolist() for column in table.values()]
        for values in zip(*columns, strict=True):
            yield dict(zip(table, values, strict=True))


def ending_with(run: Run, evaluations: Table) -> Run:
    """For a log that has no summary. A last evaluation that is not finite marks a failure."""
    last = float(evaluations["eval_return"][-1])
    run.steps = int(evaluations["step"][-1])
    run.failed = not np.isfinite(last)
    run.final = None if run.failed else last
    return run


def returns_note(runs: Iterable[Run], metric: str) -> str | None:
    """Why `metric` is not in the env's own units for some of the runs."""
    if metric.partition("/")[0] not in ("eval_return", "episode_return"):
        return None
    return " ".join(dict.fromkeys(run.returns_note for run in runs if run.returns_note)) or None


def logged_rows(runs: Sequence[Run]) -> Iterator[tuple[Run, Row]]:
    """One pass over each log, however many seeds share it."""
    for sharing in grouped(runs, lambda run: id(run.log)):
        by_seed: dict[object, Run] = {run.seed: run for run in sharing}
        for row in sharing[0].log():
            if run := by_seed.get(row.get("seed", sharing[0].seed)):
                yield run, row


def read_curves(runs: Sequence[Run], metric: str, x: str, required: bool = True) -> dict[Run, Curve]:
    """For each run that has logged both `metric` and `x`. Nothing else of a row is kept."""
    columns = {run: (array("d"), array("d"), array("d")) for run in runs}
    logged: set[str] = set()
    for run, row in logged_rows(runs):
        if metric not in logged:
            logged.update(row)
        position = row.get(x)
        if position is None or metric not in row:
            continue
        if run.evaluated_since and is_evaluation(metric) and (row["step"] or 0) <= run.evaluated_since:
            if (row["step"] or 0) * run.action_repeat != run.steps:
                continue
            columns[run] = (array("d"), array("d"), array("d"))  # it was scored again, and the last row holds
        value = row[metric]
        positions, values, episodes = columns[run]
        try:
            positions.append(position)
            values.append(np.nan if value is None else value)
            episodes.append(row.get("episodes") or 1)
        except (TypeError, OverflowError):
            raise ConfigError(
                f"cannot read the run in {run.folder}: at step {row['step']}, `{x}` and `{metric}` should "
                f"be numbers, but are {position!r} and {value!r}"
            ) from None
    if required and metric not in logged:
        names = sorted(logged)
        raise ConfigError(
            f"no run has logged `{metric}` yet.{suggestion(metric, names)} There is: {', '.join(names)}"
        )
    curves = {}
    for run, (positions, values, episodes) in columns.items():
        if positions:
            order = np.argsort(positions, kind="stable")
            places = np.asarray(positions) * (run.action_repeat if x == "step" else 1)
            curves[run] = Curve(places[order], np.asarray(values)[order], np.asarray(episodes)[order])
    return curves
