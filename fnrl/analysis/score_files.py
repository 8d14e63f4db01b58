"""Reads other trainers' scores from CSV files: a plain layout, and two in which papers publish theirs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from fnrl.analysis.csv_columns import Columns, read_columns
from fnrl.analysis.run import Run, Table, Tables, ending_with, repeated_steps
from fnrl.errors import ConfigError

# Each layout's columns, and what they hold. The first whose columns a file has is its layout.
_PLAIN = {name: name for name in ("method", "task", "seed", "step", "value")}
_SIMBA = {"exp_name": "method", "env_name": "task", "env_step": "step"}
_SIMBA |= {name: name for name in ("seed", "metric", "value")}
_TD_MPC = {"step": "step", "reward": "value", "seed": "seed"}
_TD_MPC_SUCCESS = {"step": "step", "success": "value", "seed": "seed"}
_TEXTS = ("method", "task", "seed", "metric")
_METRICS = {"avg_return": "eval_return", "avg_success": "eval_success", "avg_length": "eval_length"}
LAYOUTS = "; or ".join(", ".join(layout) for layout in (_PLAIN, _SIMBA, _TD_MPC))


def _groups(columns: Columns, constants: Mapping[str, str]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Each method, task, seed and metric in the order of first appearance, with its rows."""
    numbers: dict[tuple[str, ...], int] = {}
    keys = zip(*columns.texts.values(), strict=True)
    group = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), int)
    rows = np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])
    for key, own in zip(numbers, rows, strict=False):
        texts = {**constants, **dict(zip(columns.texts, key, strict=True))}
        yield [texts[name] for name in _TEXTS], own


def _curve(columns: Columns, rows: np.ndarray, metric: str, whose: str) -> Table:
    values = columns.values["value"][rows]
    steps, first, places = np.unique(columns.values["step"][rows], return_index=True, return_inverse=True)
    agrees = (values == values[first][places]) | (np.isnan(values) & np.isnan(values[first][places]))
    if not agrees.all():
        raise ConfigError(
            f"{whose} at step {steps[places[agrees.argmin()]]:,.0f}. Give each run its own seed."
        )
    return {"step": steps.astype(np.int64), metric: values[first]}


def read_score_file(path: Path) -> list[Run] | None:
    """`None` if it has none of the layouts. A return that is empty or NaN at the end marks a failed seed."""
    for layout in (_PLAIN, _SIMBA, _TD_MPC, _TD_MPC_SUCCESS):
        texts = [name for name in _TEXTS if name in layout.values()]
        if columns := read_columns(path, layout, (*texts, "step"), ("step",), texts, also=("value",)):
            break
    else:
        return None
    if not len(columns.values["step"]):
        raise ConfigError(f"{path} has no rows")
    # TD-MPC2's files are results/<method>/<task>.csv.
    constants = {"method": path.parent.name, "task": path.stem}
    constants["metric"] = "avg_success" if layout is _TD_MPC_SUCCESS else "avg_return"
    logs: dict[tuple[str, str, str], list[Table]] = {}
    for (method, task, seed, metric), rows in _groups(columns, constants):
        whose = f"{path} has two values for {method} on {task} with seed {seed}"
        curve = _curve(columns, rows, _METRICS.get(metric, metric), whose)
        logs.setdefault((method, task, seed), []).append(curve)
    runs = []
    for (method, task, seed), tables in logs.items():
        number = int(seed) if seed.isdecimal() else seed
        run = Run(method, task, number, Tables(tables), path, is_labelled=True, is_outside=True)
        if "task" not in layout.values():
            run.step_unit = repeated_steps(2)
        returns = next((table for table in tables if "eval_return" in table), None)
        runs.append(ending_with(run, returns) if returns else run)
    return runs
