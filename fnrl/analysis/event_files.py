"""Reads the TensorBoard events of CleanRL and Stable-Baselines3."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fnrl.analysis.monitors import continued
from fnrl.analysis.run import Run, Table, Tables, ending_with
from fnrl.analysis.stable_baselines import METRIC_NAMES

_CLEANRL_NAMES = {"charts/episodic_return": "episode_return", "charts/episodic_length": "episode_length"}
_CLEANRL_FINAL = "eval/episodic_return"  # a value for each episode of the final policy, numbered from 0
_CLEANRL_FOLDER = re.compile(r"(?P<env_id>.+?)__(?P<exp_name>.+)__(?P<seed>\d+)__\d+")
_NOT_OF_THE_METHOD = re.compile(
    r"env_id|seed|track|wandb_.*|capture_video|cuda|(save|upload)_model|hf_entity"
)


class _Events(NamedTuple):
    scalars: dict[str, np.ndarray]  # by tag, `[3, events]`: the step, the seconds since the first, the value
    parameters: dict[str, str]  # CleanRL's


def _read(folder: Path) -> _Events:
    # Slow to import. This loader leaves scalars as CleanRL and Stable-Baselines3 write them today.
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    wanted = {*_CLEANRL_NAMES, _CLEANRL_FINAL, *METRIC_NAMES}
    scalars: dict[str, list[tuple[float, float, float]]] = {}
    parameters: dict[str, str] = {}
    seconds = 0.0
    for path in sorted(folder.glob("*tfevents*")):
        began = None  # a resumed run's clock leaves out the pause
        for event in LegacyEventFileLoader(str(path)).Load():
            began = event.wall_time - seconds if began is None else began
            seconds = event.wall_time - began
            for value in event.summary.value:
                if value.tag in wanted and value.HasField("simple_value"):
                    scalars.setdefault(value.tag, []).append((event.step, seconds, value.simple_value))
                elif value.tag == "hyperparameters/text_summary":
                    table = b"".join(value.tensor.string_val).decode(errors="replace")
                    parameters = dict(re.findall(r"^\|(\w+)\|(.*)\|$", table, re.MULTILINE)[1:])
    return _Events({tag: np.array(events).T for tag, events in scalars.items()}, parameters)


def _tables(events: _Events, names: Mapping[str, str]) -> list[Table]:
    return [
        {"step": continued(steps).astype(np.int64), "seconds": seconds, names[tag]: values}
        for tag, (steps, seconds, values) in events.scalars.items()
        if names.get(tag, "step") not in ("step", "seconds")
    ]


def _cleanrl_run(folder: Path, events: _Events, tables: list[Table]) -> Run:
    named = _CLEANRL_FOLDER.fullmatch(folder.name)
    facts = (named.groupdict() if named else {}) | events.parameters
    if _CLEANRL_FINAL in events.scalars:
        _, seconds, returns = events.scalars[_CLEANRL_FINAL]
        planned = facts.get("total_timesteps", "")
        step = int(planned) if planned.isdecimal() else tables[0]["step"][-1]
        tables.append({"step": np.array([step]), "seconds": seconds[:1], "eval_return": returns.mean()[None]})
    seed = int(facts["seed"]) if facts.get("seed", "").isdecimal() else None
    run = Run(str(folder), facts.get("env_id", ""), seed, Tables(tables), folder, is_outside=True)
    run.settings = {
        key: value for key, value in sorted(facts.items()) if not _NOT_OF_THE_METHOD.fullmatch(key)
    }
    return run


def read_event_folder(folder: Path, with_stable_baselines: bool) -> Run | None:
    """One seed. Stable-Baselines3's events repeat its other logs, so they are read only in place of those."""
    events = _read(folder)
    if tables := _tables(events, _CLEANRL_NAMES):
        run = _cleanrl_run(folder, events, tables)
    elif with_stable_baselines and (tables := _tables(events, METRIC_NAMES)):
        run = Run(str(folder), "", None, Tables(tables), folder, is_outside=True)
        if named := re.fullmatch(r"([A-Z][A-Za-z0-9]+)_\d+", folder.name):  # as PPO_1
            run.settings = {"algorithm": named[1]}
    else:
        return None
    run.origin = tables[0]["seconds"].tobytes()
    evaluations = next((table for table in tables if "eval_return" in table), None)
    return ending_with(run, evaluations) if evaluations else run
