"""Which runs are one task, and which are one method."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fnrl.analysis.run import Run, grouped
from fnrl.config.sources import label


def _differing(values: Mapping[str, object], others: Sequence[Mapping[str, object]]) -> dict[str, object]:
    return {
        key: value
        for key, value in values.items()
        if any(repr(other.get(key)) != repr(value) for other in others)
    }


def _drop_module_prefixes(runs: Sequence[Run]) -> None:
    """Gymnasium's `module:Reach-v0` imports the module and then makes `Reach-v0`, so the two are one env."""
    names = {run.task for run in runs}
    for spellings in grouped(sorted(names), lambda name: name.rpartition(":")[2]):
        bare = spellings[0].rpartition(":")[2]
        if bare in names and len(spellings) == 2:  # two modules may register different envs under one id
            for run in runs:
                if run.task in spellings:
                    run.task = bare


def name_tasks(runs: Sequence[Run]) -> None:
    """An env made with other arguments is another task."""
    _drop_module_prefixes(runs)
    for same_env in grouped(runs, lambda run: run.task):
        variants = [group[0].env_kwargs for group in grouped(same_env, lambda run: run.env_kwargs)]
        for run in same_env:
            if differing := _differing(run.env_kwargs, variants):
                run.task += f"({', '.join(f'{key}={value}' for key, value in sorted(differing.items()))})"
    tasks = {run.task for run in runs} - {""}
    if len(tasks) == 1:  # evaluations.npz and progress.csv do not name their env
        (only,) = tasks
        for run in runs:
            run.task = only


def name_one_task(runs: Sequence[Run], task: str) -> None:
    """The env's arguments then belong to the method, so that a sweep over them is not pooled as seeds."""
    for run in runs:
        run.task = task
        run.settings |= {f"env.kwargs.{key}": run.env_kwargs[key] for key in sorted(run.env_kwargs)}


def name_methods(runs: Sequence[Run], root: Path, name: str) -> None:
    """The runs under `root` are one method, unless some task has several settings among them."""
    variants = grouped(runs, lambda run: run.settings)
    places = [Path(os.path.commonpath([run.folder for run in variant])) for variant in variants]
    labels = [place.relative_to(root).as_posix() for place in places]
    if len(set(labels)) < len(labels) or "." in labels:
        settings = [variant[0].settings for variant in variants]
        labels = [label(_differing(each, settings)) for each in settings]
    is_sweep = len(grouped(runs, lambda run: (run.task, run.settings))) > len({run.task for run in runs})
    for variant, suffix in zip(variants, labels, strict=True):
        for run in variant:
            run.method = f"{name}/{suffix}" if is_sweep else name
