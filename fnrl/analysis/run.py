"""One seed's result, whichever trainer logged it, and the columns of its log."""

import contextlib
import heapq
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fnrl.envs.identity import EnvIdentity
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion

DEFAULT_METRIC = "eval_return"

Row = Mapping[str, float | None]
Table = dict[str, np.ndarray]  # columns of one length, one of them `step`, in its order
Item = TypeVar("Item")
_ROWS_AT_ONCE = 4096


class Reference(NamedTuple):
    """The scores of a task that count as 0 and as 1, and where they come from."""

    low: float
    high: float
    source: str | None = None

    def scale(self, score: Any) -> Any:
        return (score - self.low) / (self.high - self.low)


@dataclass(frozen=True, eq=False)
class Tables:
    """A log that is in memory. Each table has the rows of some of its metrics."""

    tables: Sequence[Table]

    def __call__(self) -> Iterator[Row]:
        return heapq.merge(*map(table_rows, self.tables), key=lambda row: row["step"])


def repeated_steps(repeat: int) -> str | None:
    """A `Run.step_unit`."""
    return f"env steps, with each action repeated {repeat} times" if repeat > 1 else None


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
    step_scale: float = 1  # the env's own steps for each one in the log
    evaluated_since: int = 0  # the log's evaluations up to this step played another task
    finished: bool = True
    failed: bool = False
    error: str | None = None  # why it failed, if that is known
    returns_note: str | None = None  # why its returns are not the env's own
    origin: Hashable = None  # equal for backups of one run; `None` if the log cannot tell
    settings: dict[str, object] = field(default_factory=dict)
    played: Played = Played()
    is_labelled: bool = False  # whether the user chose its method's name
    is_outside: bool = False  # whether it comes from a file of scores, which may spell its task in any way
    env: str = ""  # the name of the env that it played, if its task may have another
    task_env: str = ""  # that of the env that its task stands for
    reference: Reference | None = None
    place: int | None = None  # of its method in a benchmark, which gives the colour
    step_unit: str | None = None  # what its steps count, if that is not simply the env's steps
    note: str | None = None  # what else makes its scores unlike the others'

    def with_steps_scaled(self, factor: float) -> "Run":
        steps = self.steps and round(self.steps * factor)
        unit = f"its own steps, multiplied by {factor:g}"
        return replace(self, steps=steps, step_scale=self.step_scale * factor, step_unit=unit)


class Curve(NamedTuple):
    """A metric against the env's own steps, seconds or updates, in order. A logged null is NaN."""

    x: np.ndarray
    y: np.ndarray
    episodes: np.ndarray  # how many each value is the mean of, where the log says

    def finite(self) -> "Curve":
        return Curve(*(column[np.isfinite(self.y) & np.isfinite(self.x)] for column in self))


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


def keep_in_memory(runs: Sequence[Run], metric: str) -> None:
    """Replaces each log by its rows that have `metric`, so that later passes need not read the files."""
    names = ("step", "seconds", metric, "episodes")
    on_disk = [run for run in runs if not isinstance(run.log, Tables) and not run.evaluated_since]
    for sharing in grouped(on_disk, lambda run: id(run.log)):
        kept: dict[Run, list[tuple[Any, ...]]] = {run: [] for run in sharing}
        for run, row in logged_rows(sharing):
            if metric in row:
                kept[run].append((row["step"], row.get("seconds"), row[metric], row.get("episodes") or 1))
        for run, rows in kept.items():
            with contextlib.suppress(TypeError, ValueError):  # `read_curves` names what is no number
                table = dict(zip(names, np.array(rows, float).reshape(-1, len(names)).T, strict=True))
                run.log = Tables([table] if rows else [])


def read_curves(runs: Sequence[Run], metric: str, x: str, required: bool = True) -> dict[Run, Curve]:
    """For each run that has logged both `metric` and `x`. Nothing else of a row is kept."""
    columns: dict[Run, Any] = {run: (array("d"), array("d"), array("d")) for run in runs}
    logged: set[str] = set()
    for run in runs:
        for table in run.log.tables if isinstance(run.log, Tables) else ():
            logged.update(table)
            if metric in table and x in table:
                columns[run] = (table[x], table[metric], table.get("episodes", np.ones(len(table[x]))))
    for run, row in logged_rows([run for run in runs if not isinstance(run.log, Tables)]):
        if metric not in logged:
            logged.update(row)
        position = row.get(x)
        if position is None or metric not in row:
            continue
        if run.evaluated_since and is_evaluation(metric) and (row["step"] or 0) <= run.evaluated_since:
            if (row["step"] or 0) * run.step_scale != run.steps:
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
        others = f" There is: {', '.join(names)}" * bool(names)
        raise ConfigError(f"no run has logged `{metric}` yet.{suggestion(metric, names)}{others}")
    curves = {}
    for run, (positions, values, episodes) in columns.items():
        if len(positions):
            order = np.argsort(positions, kind="stable")
            places = np.asarray(positions, float) * (run.step_scale if x == "step" else 1)
            curves[run] = Curve(places[order], np.asarray(values)[order], np.asarray(episodes)[order])
    return curves
