"""A benchmark's file: its tasks and methods, and the config of each cell."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, field_validator, model_validator

from fnrl.analysis.benchmark_folder import FILE, REPORT, Manifest, MethodEntry, TaskEntry
from fnrl.analysis.run import DEFAULT_METRIC, Reference
from fnrl.analysis.suites import SuiteTask, find_in_suite, suite_named
from fnrl.config.presets import presets, presets_folder
from fnrl.config.schema import SECTIONS, Config
from fnrl.config.sources import Source
from fnrl.config.yaml_text import read_yaml
from fnrl.errors import ConfigError
from fnrl.runs.together import load_point
from fnrl.settings.base import Count, Natural, Positive, Settings, suggestion
from fnrl.settings.user_code import reference_name

Overrides = dict[str, Any]
_SCORES = ["episodes", "eval_env"] + [
    f"{kind}_{name}"
    for kind in ("eval", "episode")
    for name in ("return", "length", "success", "info", "info_sum", "diverged")
]
_OWN_KEYS = ("results", "base", "tasks", "reference")


class _File(Settings):
    base: Any = None
    seed: Natural | None = None
    seeds: Count | None = None
    tasks: Any
    methods: Any
    metric: str = DEFAULT_METRIC
    at: Any = None

    @field_validator("at")
    @classmethod
    def _is_a_step(cls, at: Any) -> Any:
        if at in (None, "end"):
            return at
        if type(at) not in (int, float) or at < 1 or at % 1 != 0:
            raise ValueError(f"`at` should be a step, such as 100_000, or `end`, but is `{at}`")
        return int(at)

    @field_validator("metric")
    @classmethod
    def _may_be_logged(cls, metric: str) -> str:
        """Losses and a user's own metrics have any name."""
        if metric.startswith(("eval", "episode")) and metric.partition("/")[0] not in _SCORES:
            raise ValueError(f"no run logs the `metric` {metric}.{suggestion(metric, _SCORES)}")
        return metric

    @model_validator(mode="before")
    @classmethod
    def _is_no_config(cls, given: Any) -> Any:
        if missing := [key for key in ("tasks", "methods") if not given.get(key)]:
            raise ValueError(
                f"a benchmark needs `{missing[0]}`. The settings that all runs share go in `base`."
            )
        return given


class _Results(Settings):
    results: Annotated[
        list[Path], BeforeValidator(lambda paths: paths if isinstance(paths, list) else [paths])
    ]
    method: str | None = None
    task: str | None = None
    step_scale: Positive = 1.0


class _Task(NamedTuple):
    overrides: Overrides
    reference: Reference | None


class Cell(NamedTuple):
    method: str
    task: str
    config: Config
    dropped: list[str]  # the keys of `base` and of the task that its agent does not have


def locate_benchmark(source: str | os.PathLike[str]) -> Path:
    built_in = {path.stem: path for path in (presets_folder() / "benchmarks").glob("*.yaml")}
    if (path := Path(source).expanduser()).is_file():
        return path
    if str(source) not in built_in:
        raise ConfigError(
            f"`{source}` is not a benchmark's file, or one of {', '.join(sorted(built_in))}."
            + suggestion(path.stem, built_in)
        )
    return built_in[str(source)]


def folder_name(name: str) -> str:
    """The name itself, if every file system takes it."""
    if re.fullmatch(r"\w([\w .,=()-]{0,78}[\w)])?", name) and name.lower() not in (REPORT, FILE):
        return name
    readable = re.sub(r"[^\w-]+", "_", name).strip("_-")[:40]
    return f"{readable or 'named'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _named(entries: object, key: str) -> dict[str, dict[str, Any]]:
    if not isinstance(entries, Mapping):
        raise ConfigError(f"`{key}` should give each name its settings, as in `first: {{agent.gamma: 0.98}}`")
    named: dict[str, Any] = {str(name): {} if own is None else own for name, own in entries.items()}
    for name, own in named.items():
        if not isinstance(own, Mapping):
            raise ConfigError(
                f"`{key}.{name}` should be settings, such as `{{agent.gamma: 0.98}}`, not `{own}`"
            )
    if len({name.casefold() for name in named}) < len(entries):
        raise ConfigError(
            f"two names in `{key}` differ only in case, and some disks would give them one folder"
        )
    return {name: dict(own) for name, own in named.items()}


def _layered(*layers: Mapping[str, Any]) -> Overrides:
    """By dotted key, with each later layer's after the earlier ones'."""
    merged: Overrides = {}
    for layer in layers:
        for key, value in layer.items():
            if "=" in str(key):
                raise ConfigError(f"a file has `{str(key).replace('=', ': ', 1)}` in place of `{key}`")
            if (
                key not in (*SECTIONS, "seed", "seeds")
                and "." not in str(key)
                and (hint := suggestion(str(key), _OWN_KEYS))
            ):
                raise ConfigError(f"`{key}` is not a setting here.{hint}")
            is_section = key in SECTIONS and isinstance(value, Mapping)
            settings = {f"{key}.{name}": own for name, own in value.items()} if is_section else {key: value}
            for dotted, own in settings.items():
                if dotted in ("seed", "seeds"):
                    raise ConfigError(
                        f"`{dotted}` is the same for all cells, and goes at the top of the file"
                    )
                merged.pop(dotted, None)
                merged[dotted] = own
    return merged


def _suite_tasks(selection: object) -> dict[str, SuiteTask]:
    """A suite's name, or `suite/task` for one of its tasks."""
    suite, _, task = str(selection).partition("/")
    if not task:
        return suite_named(suite)
    if (name := find_in_suite(suite, task)) is None:
        raise ConfigError(f"the suite {suite} has no task `{task}`.{suggestion(task, suite_named(suite))}")
    return {name: suite_named(suite)[name]}


def _reference(name: str, given: object, env: str) -> Reference | None:
    if isinstance(given, str):
        if (found := find_in_suite(given, env) or find_in_suite(given, name)) is None:
            raise ConfigError(f"`tasks.{name}.reference`: the suite {given} has no scores for {env}")
        return suite_named(given)[found].reference
    if given is None:
        return None
    numbers = given if isinstance(given, list | tuple) else []
    if [type(number) in (int, float) for number in numbers] != [True, True] or not (
        0 < numbers[1] - numbers[0] < float("inf")
    ):
        raise ConfigError(
            f"`tasks.{name}.reference` should be a suite's name, or [low, high]: the score that counts as 0, "
            f"and a higher one that counts as 1. It is {given}."
        )
    return Reference(*numbers)


def _tasks(given: object) -> dict[str, _Task]:
    if isinstance(given, str | list | tuple):
        chosen = [_suite_tasks(one) for one in (given.split(",") if isinstance(given, str) else given)]
        return {
            name: _Task(dict(own.settings), own.reference) for part in chosen for name, own in part.items()
        }
    tasks = {}
    for name, settings in _named(given, "tasks").items():
        reference = settings.pop("reference", None)
        overrides = _layered(settings)
        tasks[name] = _Task(overrides, _reference(name, reference, str(overrides.get("env.id", name))))
    return tasks


class Benchmark:
    """A cell's settings are `base`, then the task's, the method's, and the method's for that task."""

    def __init__(self, source: Source, trust: bool | None = None) -> None:
        path = None if isinstance(source, Mapping) else locate_benchmark(source)
        given = source if path is None else read_yaml(path)
        if not isinstance(given, Mapping):
            raise ConfigError(f"{source} should hold `tasks:` and `methods:`")
        self._home = path.parent if path else Path()  # where the paths in the file start
        self._file = _File.parse(given)
        self.metric = self._file.metric
        self._tasks = _tasks(self._file.tasks)
        self._methods = _named(self._file.methods, "methods")
        self._outside = {
            name: _Results.parse(own, f"methods.{name}.")
            for name, own in self._methods.items()
            if "results" in own
        }
        for name, own in self._methods.items():
            named = (
                [own.get("task")] if name in self._outside else _named(own.get("tasks", {}), f"{name}.tasks")
            )
            for task in set(named) - {None, *self._tasks}:
                raise ConfigError(
                    f"`{name}` names `{task}`, which is no task.{suggestion(task, self._tasks)}"
                )
        trained = [name for name in self._methods if name not in self._outside]
        self.cells = [self._cell(method, task, trust) for task in self._tasks for method in trained]
        if len({cell.config.run_seeds for cell in self.cells}) > 1:
            raise ConfigError("the methods' configs have different seeds. Set `seed` and `seeds` at the top.")

    def manifest(self, root: Path) -> Manifest:
        """For the benchmark's folder `root`."""
        return Manifest(
            tasks={
                name: TaskEntry(folder=folder_name(name), env=self._env_of(name), reference=task.reference)
                for name, task in self._tasks.items()
            },
            methods={name: self._entry(name, root) for name in self._methods},
            seeds=list(self.cells[0].config.run_seeds) if self.cells else [],
            metric=self.metric,
            at=self._file.at,
        )

    def _entry(self, name: str, root: Path) -> MethodEntry:
        if (outside := self._outside.get(name)) is None:
            return MethodEntry(folder=folder_name(name))
        paths = [(self._home / path.expanduser()).resolve() for path in outside.results]
        return MethodEntry(**dict(outside) | {"results": [os.path.relpath(p, root.resolve()) for p in paths]})

    def _env_of(self, task: str) -> str:
        overrides = self._tasks[task].overrides
        envs = [cell.config.eval_env for cell in self.cells if cell.task == task]
        own = next(
            (overrides[key] for key in ("eval.env.id", "env.factory", "env.id") if overrides.get(key)), None
        )
        return reference_name(own or next((env.factory or str(env.id) for env in envs), task))

    def _base(self, given: Any) -> Source:
        if given is None or isinstance(given, Mapping):
            return given or {}
        beside = self._home / Path(str(given)).expanduser()
        return str(given) if str(given) in presets() or not beside.exists() else beside

    def _cell(self, method: str, task: str, trust: bool | None) -> Cell:
        settings = dict(self._methods[method])
        for_task = _named(settings.pop("tasks", {}), "tasks").get(task, {})
        base = self._base(settings.pop("base", self._file.base))
        seeds = {key: value for key in ("seed", "seeds") if (value := getattr(self._file, key)) is not None}
        try:
            own = _layered(settings, for_task)
            overrides = _layered(self._tasks[task].overrides, own) | seeds
            config, dropped = load_point(base, overrides, trust, for_any_agent=True)
            for key in own.keys() & set(dropped):
                raise ConfigError(f"`{key}` does not apply to {config.agent.name}")
        except ConfigError as error:
            raise ConfigError(f"{method} on {task}: {error}") from error
        return Cell(method, task, config, dropped)
