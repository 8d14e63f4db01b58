"""A grid of runs. Points that differ only in numbers and seeds train together, in one program."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fnrl.agents.own_algorithms import load_algorithm
from fnrl.algorithms.registry import REGISTRY
from fnrl.config.schema import Config
from fnrl.config.sources import Source, label, load_config, load_for_any_agent
from fnrl.errors import ConfigError, Diverged, EnvError
from fnrl.runs.api import Result, check_source_trust
from fnrl.runs.launch import train_folders
from fnrl.runs.memory import memory_limit
from fnrl.runs.plan import Plan
from fnrl.runs.run_envs import RunEnvs, SecondCopyRefused
from fnrl.runs.same_run import is_finished, settled
from fnrl.runs.writer import RunWriter
from fnrl.settings.user_code import working_directory_importable
from fnrl.storage.folder import is_run_folder, read_summary
from fnrl.training import distributed

log = logging.getLogger("fnrl")
_MOST_POINTS, _MOST_FOLDERS_AT_ONCE = 10_000, 64


def grid_points(grid: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Each point's overrides, by its folder's name. Only the keys that vary are in the name."""
    for key, values in grid.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise ConfigError(f"`{key}` needs a list of values")
    combinations = list(itertools.islice(itertools.product(*grid.values()), _MOST_POINTS + 1))
    if len(combinations) > _MOST_POINTS:
        raise ConfigError(f"the grid has more than the limit of {_MOST_POINTS:,} points")
    points = [dict(zip(grid, values, strict=True)) for values in combinations]
    named = {label({k: v for k, v in point.items() if len(grid[k]) > 1}): point for point in points}
    if len(named) < len(points) or "" in named:
        raise ConfigError(
            "a sweep needs a key with several values, such as agent.gamma=0.9,0.99, and no repeats"
        )
    return named


def load_points(
    source: Source, grid: Mapping[str, Sequence[Any]], trust: bool | None = None
) -> dict[str, tuple[Config, list[str]]]:
    """Each point's config. In a sweep over agents, each gets only its own keys; the others are listed."""
    points = grid_points(grid)
    over_agents = len(grid.get("agent.name", ())) > 1

    def load(point: Mapping[str, Any]) -> tuple[Config, list[str]]:
        config, dropped = (
            load_for_any_agent(source, point) if over_agents else (load_config(source, point), [])
        )
        check_source_trust(source, config, point, trust)
        if config.agent.name in REGISTRY:
            return config, dropped
        load_algorithm(config.agent.name)
        return load(point)

    return {name: load(point) for name, point in points.items()}


def _program_of(config: Config) -> str:
    """Equal for configs that one compiled program can train."""
    free = {"seed", "seeds", "agent.extra", *(f"agent.{name}" for name in config.agent.numbers())}
    static = {key: value for key, value in config.flat().items() if key not in free}
    # Two lambdas have one name, so functions are told apart by themselves.
    functions = [value for section in (config.env, config.agent, config.network) for _, value in section]
    envs = (config.env, config.eval_env, *config.named_eval_envs.values())
    functions += [*(env.factory for env in envs), *config.train.callbacks]
    wrappers = [wrapper.name for env in envs for wrapper in env.wrappers]
    return repr((static, sorted(config.agent.extra), [f for f in (*functions, *wrappers) if callable(f)]))


def _batches(paths: list[Path], configs: Mapping[Path, Config], plan: Plan) -> Iterator[list[Path]]:
    batch: list[Path] = []
    for path in paths:
        # Half is left for the update's own arrays, and for saving.
        too_large = sum(configs[each].seeds for each in (*batch, path)) * plan.run_bytes > memory_limit() / 2
        alone = configs[path].train.data_parallel > 1 or plan.envs.trains_alone
        if batch and (too_large or alone or len(batch) == _MOST_FOLDERS_AT_ONCE):
            yield batch
            batch = []
        batch.append(path)
    yield batch


def _plan(config: Config, several_runs: bool) -> Plan:
    return Plan(config, RunEnvs(config, several_runs))


def _opened(path: Path, config: Config, plan: Plan, stack: contextlib.ExitStack) -> RunWriter:
    writer = stack.enter_context(contextlib.closing(RunWriter(path, config.with_values(plan.envs.changes))))
    writer.note_plan(plan, in_sweep=True)
    return writer


def _train_points(configs: Mapping[Path, Config], progress: bool) -> None:
    """In one program. If an env raises, or allows too few live copies, each point trains alone."""
    with contextlib.ExitStack() as stack:
        plan = stack.enter_context(contextlib.closing(_plan(next(iter(configs.values())), len(configs) > 1)))
        writers = [_opened(path, config, plan, stack) for path, config in configs.items()]
        try:
            train_folders(plan, writers, (), progress)
            paused = {
                path: config
                for path, config in configs.items()
                if read_summary(path)["status"] == "interrupted"
            }
            stack.close()
            return _train_points(paused, progress) if paused else None  # a callback has stopped the others
        except Diverged as error:
            log.warning("%s", error)
            return
        except SecondCopyRefused:
            if len(writers) == 1:
                raise
        except EnvError as error:
            if len(writers) == 1:
                log.warning("The point %s failed: %s", writers[0].path.name, error)
                if not is_run_folder(writers[0].path):  # the env raised before the first step
                    writers[0].begin()
                writers[0].write_summary("failed", str(error))
                return
    for path, config in configs.items():
        _train_points({path: config}, progress)


@working_directory_importable()
def sweep(
    config: Source,
    grid: Mapping[str, Sequence[Any]],
    *,
    out: str | os.PathLike[str],
    shard: tuple[int, int] = (0, 1),
    progress: bool = True,
    trust: bool | None = None,
) -> list[Result]:
    """Train every combination of `grid`'s values, each into a run folder under `out`. It resumes.

    With `shard=(i, n)`, this call trains only the `i`th of `n` shares, counted from 0.
    A point whose env raises has the status `failed` in its summary, and the others still train.
    `trust` is `train`'s.
    """
    if not 0 <= shard[0] < shard[1]:
        raise ConfigError(f"a shard is I/N with I from 0 to N - 1, but is {shard[0]}/{shard[1]}")
    if distributed.is_multiprocess():
        raise ConfigError("a sweep runs in one process. Share it out among machines with `shard`.")
    folder = Path(out).expanduser()
    if is_run_folder(folder):
        raise ConfigError(f"{folder} holds a single run. Choose another folder for the sweep.")
    points = load_points(config, grid, trust)
    for agent, keys in {own.agent.name: keys for own, keys in points.values() if keys}.items():
        log.warning(
            "%s trains without %s, which it does not have.", agent, ", ".join(f"`{key}`" for key in keys)
        )
    configs = {folder / name: settled(own, folder / name) for name, (own, _) in points.items()}
    programs = {path: _program_of(point) for path, point in configs.items()}
    paths = sorted(configs, key=programs.__getitem__)  # so that a shard holds few programs
    paths = paths[len(paths) * shard[0] // shard[1] : len(paths) * (shard[0] + 1) // shard[1]]
    unfinished = [path for path in paths if not is_finished(configs[path], path)]
    batches: list[list[Path]] = []
    for _, of_program in itertools.groupby(unfinished, programs.__getitem__):
        together = list(of_program)
        groups: dict[object, list[Path]] = {}
        # A mistake in any point is named before the first one trains.
        with contextlib.closing(_plan(configs[together[0]], len(together) > 1)) as plan:
            for path in together:
                with contextlib.ExitStack() as stack:
                    if not path.exists():
                        groups.setdefault(None, []).append(path)
                    elif not (writer := _opened(path, configs[path], plan, stack)).finished:
                        groups.setdefault(writer.position, []).append(path)
            batches += [batch for group in groups.values() for batch in _batches(group, configs, plan)]
    for batch in batches:
        log.info("Training %s point(s) in one program, from %s.", len(batch), batch[0].name)
        _train_points({path: configs[path] for path in batch}, progress)
    return [Result(path, read_summary(path)) for path in paths]
