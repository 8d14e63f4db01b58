"""One seed's result, whichever trainer logged it, and the columns of its log."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion

DEFAULT_METRIC = "eval_return"

Row = Mapping[str, float | None]
Item = TypeVar("Item")


@dataclass(eq=False)
class Run:
    """One seed. Its log is read only on demand, and a row at a time, because it can outgrow memory."""

    method: str
    task: str
    seed: int | None
    log: Callable[[], Iterable[Row]]  # shared by the seeds of a folder, whose rows it mixes
    folder: Path = Path()
    final: float | None = None  # the evaluation return; `None` if the run is unfinished or failed
    best: float | None = None
    steps: int | None = None  # where its final evaluation belongs
    finished: bool = True
    failed: bool = False
    returns_note: str | None = None  # why its returns are not the env's own
    origin: Hashable = None  # equal for copies of one run; `None` if the log cannot tell
    single_episodes: frozenset[str] = frozenset()  # the metrics whose rows are not means
    settings: dict[str, object] = field(default_factory=dict)
    env_kwargs: dict[str, object] = field(default_factory=dict)
    is_labelled: bool = False  # whether the user chose its method's name


class Curve(NamedTuple):
    """A metric against steps or seconds, in order. A logged null is NaN."""

    x: np.ndarray
    y: np.ndarray


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """In the order of first appearance. Keys are compared as text, since settings hold lists and NaN."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return list(groups.values())


def returns_note(runs: Iterable[Run], metric: str) -> str | None:
    """Why `metric` is not in the env's own units for some of the runs."""
    if metric.partition("/")[0] not in ("eval_return", "episode_return"):
        return None
    return " ".join(dict.fromkeys(run.returns_note for run in runs if run.returns_note)) or None


def logged_rows(runs: Sequence[Run]) -> Iterator[tuple[Run, Row]]:
    """One pass over each log, however many seeds share it."""
    for sharing in grouped(runs, lambda run: id(run.log)):
        by_seed: dict[float | None, Run] = {run.seed: run for run in sharing}
        for row in sharing[0].log():
            if run := by_seed.get(row.get("seed")):
                yield run, row


def read_curves(runs: Sequence[Run], metric: str, x: str) -> dict[Run, Curve]:
    """The two columns, for each run that has logged them. Nothing else of a row is kept."""
    columns = {run: (array("d"), array("d")) for run in runs}
    logged: set[str] = set()
    for run, row in logged_rows(runs):
        if metric not in logged:
            logged.update(row)
        position = row.get(x)
        if position is None or metric not in row:
            continue
        value = row[metric]
        positions, values = columns[run]
        try:
            positions.append(position)
            values.append(np.nan if value is None else value)
        except (TypeError, OverflowError):
            raise ConfigError(
                f"cannot read the run in {run.folder}: at step {row['step']}, `{x}` and `{metric}` should "
                f"be numbers, but are {position!r} and {value!r}"
            ) from None
    if metric not in logged:
        names = sorted(logged)
        raise ConfigError(
            f"no run has logged `{metric}` yet.{suggestion(metric, names)} There is: {', '.join(names)}"
        )
    curves = {}
    for run, (positions, values) in columns.items():
        if positions:
            order = np.argsort(positions, kind="stable")
            curves[run] = Curve(np.asarray(positions)[order], np.asarray(values)[order])
    return curves
