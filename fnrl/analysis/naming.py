"""Which runs are one task, and which are one method."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fnrl.analysis.run import Run, grouped

_LONGEST_LABEL = 60


def _differing(values: Mapping[str, object], others: Sequence[Mapping[str, object]]) -> dict[str, object]:
    return {
        key: value
        for key, value in values.items()
        if any(repr(other.get(key)) != repr(value) for other in others)
    }


def shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).replace(" ", "")


def _drop_module_prefixes(runs: Sequence[Run]) -> None:
    """Gymnasium's `module:Reach-v0` imports the module and then makes `Reach-v0`, so the two are one env."""
    names = {run.task for run in runs}
    for spellings in grouped(sorted(names), lambda name: name.rpartition(":")[2]):
        bare = spellings[0].rpartition(":")[2]
        if bare in names and len(spellings) == 2:  # two modules may register different envs under one id
            for run in runs:
                if run.task in spellings:
                    run.task = bare


def _were_seen_to_differ(first: Run, second: Run) -> bool:
    """Whether their records show two envs where their configs show one."""
    one, other = first.played.identity, second.played.identity
    if one is None or other is None:
        return False
    if first.played.setup == second.played.setup and not one.matches(other):
        return True
    limits = (one.time_limit or 0) * first.step_scale, (other.time_limit or 0) * second.step_scale
    has_other_limit = abs(limits[0] - limits[1]) >= max(first.step_scale, second.step_scale)
    return has_other_limit or ("<" in first.task and one.code != other.code)  # as `<lambda>`


def _tell_apart(runs: Sequence[Run], facts: Sequence[Mapping[str, object]]) -> None:
    variants = [alike[0] for alike in grouped(facts, lambda own: own)]
    for run, own in zip(runs, facts, strict=True):
        if differing := _differing(own, variants):
            run.task += f"({', '.join(f'{key}={differing[key]}' for key in sorted(differing, key=str))})"


def _variants(runs: Sequence[Run]) -> list[dict[str, object]]:
    kinds: list[list[Run]] = []
    numbers: dict[Run, int] = {}
    for folder in grouped(runs, lambda run: (run.played, run.step_scale)):
        fitting = (
            kind for kind in kinds if not any(_were_seen_to_differ(folder[0], other) for other in kind)
        )
        if (kind := next(fitting, None)) is None:
            kinds.append(kind := [])
        kind.append(folder[0])
        numbers |= dict.fromkeys(folder, kinds.index(kind) + 1)
    return [{"variant": numbers[run]} for run in runs]


def _caps(runs: Sequence[Run]) -> list[dict[str, object]]:
    """A cap that stopped no episode has changed no score."""
    met = {run.played.cap for run in runs if run.played.was_capped} - {None}
    return [{"stopped_at": run.played.cap} if run.played.cap in met else {} for run in runs]


def name_tasks(runs: Sequence[Run]) -> None:
    """An env with other arguments, another time limit or other code is another task."""
    unnamed = [run for run in runs if not run.task_env]  # a benchmark names its own
    _drop_module_prefixes(unnamed)
    for facts_of in (lambda alike: [run.played.arguments for run in alike], _caps, _variants):
        for alike in grouped(unnamed, lambda run: run.task):
            _tell_apart(alike, facts_of(alike))
    tasks = {run.task for run in runs} - {""}
    if len(tasks) == 1:  # evaluations.npz and progress.csv do not name their env
        (only,) = tasks
        for run in runs:
            run.task = only


def name_one_task(runs: Sequence[Run], task: str) -> None:
    """What told their tasks apart then belongs to the method, so that no two are pooled as seeds."""
    for alike in grouped(runs, lambda run: run.task):
        for run, variant, cap in zip(alike, _variants(alike), _caps(alike), strict=True):
            run.settings |= {f"env.kwargs.{key}": value for key, value in run.played.arguments.items()}
            run.settings |= cap | ({} if variant["variant"] == 1 else variant)
            run.settings = dict(sorted(run.settings.items()))
    for run in runs:
        run.task = task


def _label_by_settings(run: Run, others: Sequence[Run], root: Path) -> str:
    """Another agent has other defaults, so only runs of the same agent say which keys matter."""
    agent = run.settings.get("agent.name")
    alike = [other.settings for other in others if other.settings.get("agent.name") == agent]
    keys = _differing(run.settings, alike)
    keys = {"agent.name": agent} | keys if agent and len(alike) < len(others) else keys
    label = ",".join(f"{key}={shown(value)}" for key, value in keys.items())
    return label if 0 < len(label) <= _LONGEST_LABEL else run.folder.relative_to(root).as_posix()


def name_methods(runs: Sequence[Run], root: Path, name: str) -> None:
    """The runs under `root` are one method, unless some task has several settings among them."""
    is_sweep = len(grouped(runs, lambda run: (run.task, run.settings))) > len({run.task for run in runs})
    variants = grouped(runs, lambda run: run.settings)
    first_runs = [variant[0] for variant in variants]
    places = [Path(os.path.commonpath([run.folder for run in variant])) for variant in variants]
    labels = [place.relative_to(root).as_posix() for place in places]
    if len(set(labels)) < len(labels) or "." in labels:
        labels = [_label_by_settings(run, first_runs, root) for run in first_runs]
    if len(set(labels)) < len(labels):
        labels = [run.folder.relative_to(root).as_posix() for run in first_runs]
    for variant, suffix in zip(variants, labels, strict=True):
        for run in variant:
            run.method = f"{name}/{suffix}" if is_sweep else name
