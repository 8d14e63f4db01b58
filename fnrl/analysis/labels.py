"""Short names for the methods of a figure or a table."""

import logging
import os
from collections.abc import Sequence

from fnrl.analysis.naming import shown
from fnrl.analysis.run import Run, grouped
from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """The keys that every run has, and in which they differ."""
    keys = [key for key in runs[0].settings if all(key in run.settings for run in runs)]
    return [key for key in keys if len({repr(run.settings[key]) for run in runs}) > 1]


def short_names(runs: Sequence[Run]) -> dict[str, str]:
    """For each method. The points of one sweep are named by the settings that tell them apart."""
    first_runs = [seeds[0] for seeds in grouped(runs, lambda run: run.method)]
    names = {run.method: run.method for run in first_runs}
    folders = {os.path.dirname(name) for name in names}
    if len(names) < 2 or any(run.is_labelled for run in runs) or len(folders) > 1 or folders == {""}:
        return names
    # Another agent has other defaults, so the folders' names say which keys were swept.
    keys = [key for key in differing_settings(first_runs) if all(f"{key}=" in name for name in names)]
    by_settings = {
        run.method: ", ".join(f"{key.rpartition('.')[2]}={shown(run.settings[key])}" for key in keys)
        for run in first_runs
    }
    if keys == ["agent.name"]:
        by_settings = {name: text.removeprefix("name=") for name, text in by_settings.items()}
    is_distinct = len(set(by_settings.values())) == len(names)
    return by_settings if is_distinct else {name: os.path.basename(name) for name in names}


def with_labels(runs: Sequence[Run], labels: Sequence[str] | None) -> None:
    """Gives the methods these names, in the order in which they were read."""
    methods = list(dict.fromkeys(run.method for run in runs))
    if labels is None:
        return
    if isinstance(labels, str) or len(set(labels)) != len(labels) or len(labels) != len(methods):
        raise ConfigError(
            f"the labels should be a different one for each of these {len(methods)}: {', '.join(methods)}"
        )
    for label, method in zip(labels, methods, strict=True):  # a label in the wrong place must be noticed
        log.info("%s is %s", label, method)
    for run in runs:
        run.method = labels[methods.index(run.method)]
        run.is_labelled = True
