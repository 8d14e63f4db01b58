"""Puts other trainers' runs on the tasks that they share with ours, and says where the two differ."""

import logging
import re
from collections.abc import Sequence

from fnrl.analysis.run import Run, grouped
from fnrl.analysis.suites import find_in_suite, suite_named, task_key
from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")


def _may_join(run: Run, other: Run) -> bool:
    """A run folder joins only a benchmark's task, whose env it has to equal."""
    same_env = (run.env, run.played.arguments) == (other.env, other.played.arguments)
    return run.is_outside or (bool(other.task_env) and (same_env or not run.env))


def match_tasks(runs: Sequence[Run]) -> None:
    """Outside results take the name of the one task that is another spelling or version of theirs."""
    by_task = grouped(sorted(runs, key=lambda run: (not run.task_env, run.is_outside)), lambda run: run.task)
    known: dict[str, list[list[Run]]] = {}
    for own in by_task:
        first = own[0]
        keys = {task_key(name) for name in (first.task, first.task_env) if name}
        others = [] if first.task_env else known.get(task_key(first.task), [])
        methods = {run.method for run in own}
        if (
            len(others) == 1
            and _may_join(first, others[0][0])
            and not methods & {r.method for r in others[0]}
        ):
            anchor = others[0][0]
            for run in own:
                run.env, run.task = run.env or run.task, anchor.task
                run.task_env = anchor.task_env or anchor.env or anchor.task
            others[0] += own
        else:
            for key in keys:
                known.setdefault(key, []).append(own)


def with_references(runs: Sequence[Run], suite: str | None) -> list[Run]:
    """A task has one scale, a benchmark's or else the suite's. With a suite, only its tasks are kept."""
    kept, others = set(), []
    for own in grouped(runs, lambda run: run.task):
        given = [run.reference for run in own if run.reference]
        if len({reference[:2] for reference in given}) > 1:
            raise ConfigError(f"the benchmarks give {own[0].task} different references. Make them equal.")
        found = [find_in_suite(suite, name) for name in (own[0].task_env, own[0].task)] if suite else []
        given += [suite_named(str(suite))[name].reference for name in found if name]
        for run in own:
            run.reference = next(iter(given), None)
        if any(found) or not suite:
            kept.add(own[0].task)
        else:
            others.append(own[0].task or "an unnamed env")
    named = ", ".join(others[:5]) + f" and {len(others) - 5} more" * (len(others) > 5)
    if not kept and others:
        raise ConfigError(f"no run is on a task of the suite {suite}. They are on {named}.")
    if others:
        log.warning("The suite %s does not have %s, so those runs are left out.", suite, named)
    return [run for run in runs if run.task in kept]


def _is_another_env(run: Run) -> bool:
    if not (run.env and run.task_env) or run.env == run.task:
        return False
    versions = [re.search(r"-v\d+$", name) for name in (run.env, run.task_env)]
    has_other_version = len({found[0] for found in versions if found}) > 1
    return has_other_version or task_key(run.env) not in (task_key(run.task_env), task_key(run.task))


def differences(runs: Sequence[Run]) -> dict[str, list[str]]:
    """For each method, sentences on what makes its scores unlike the others'."""
    unlike_units = {
        own[0].task for own in grouped(runs, lambda run: run.task) if len({run.step_unit for run in own}) > 1
    }
    notes: dict[str, list[str]] = {}
    for own in grouped(runs, lambda run: run.method):
        envs = {run.env: run.task_env for run in own if _is_another_env(run)}
        said = [f"It ran {', '.join(envs)} in place of {', '.join(envs.values())}."] * bool(envs)
        for alike in grouped([run for run in own if run.task in unlike_units], lambda run: run.step_unit):
            tasks = list(dict.fromkeys(run.task for run in alike))
            where = ", ".join(tasks) if len(tasks) <= 3 else f"{len(tasks)} tasks"
            unit = alike[0].step_unit or "steps with no known action repeat, which are taken as env steps"
            said.append(f"On {where} it counts {unit}.")
        notes[own[0].method] = [*said, *dict.fromkeys(run.note for run in own if run.note)]
    return notes
