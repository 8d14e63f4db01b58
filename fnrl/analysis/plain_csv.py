"""Reads any trainer's scores from a CSV file with the columns method, task, seed, step and value."""

import functools
from pathlib import Path

import numpy as np

from fnrl.analysis.csv_columns import read_columns
from fnrl.analysis.run import Run, ending_with, table_rows
from fnrl.errors import ConfigError

_TEXTS = ("method", "task", "seed")


def read_plain_csv(path: Path) -> list[Run]:
    """A value is an evaluation's return. One that is empty or NaN at a seed's last step marks a failure."""
    names = {name: name for name in (*_TEXTS, "step", "value")}
    columns = read_columns(path, names, (*_TEXTS, "step"), counts=("step",), texts=_TEXTS)
    if columns is None or "value" not in columns.values:
        raise ConfigError(
            f"cannot read {path}: it should be a UTF-8 CSV file with the columns {', '.join(names)}"
        )
    rows: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*columns.texts.values(), strict=True)):
        rows.setdefault(key, []).append(row)
    if not rows:
        raise ConfigError(f"{path} has no rows")
    runs = []
    for (method, task, seed), own in rows.items():
        values = columns.values["value"][own]
        steps, first, places = np.unique(columns.values["step"][own], return_index=True, return_inverse=True)
        agrees = np.isclose(values, values[first][places], 0, 0, equal_nan=True)
        if not agrees.all():
            raise ConfigError(
                f"{path} has two values for {method} on {task} with seed {seed} at step "
                f"{steps[places[agrees.argmin()]]:,.0f}. Give each run a seed of its own."
            )
        table = {"step": steps.astype(np.int64), "eval_return": values[first]}
        log = functools.partial(table_rows, table)
        run = Run(method, task, int(seed) if seed.isdecimal() else seed, log, path, is_labelled=True)
        runs.append(ending_with(run, table))
    return runs
