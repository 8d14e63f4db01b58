"""A grid of runs. Points that differ only in numbers and seeds train together, in one program."""

import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config
from fnrl.config.sources import Source, label
from fnrl.errors import ConfigError
from fnrl.runs.api import Result
from fnrl.runs.same_run import settled
from fnrl.runs.together import check_shard, load_point, planned_batches, program_of, train_together
from fnrl.settings.user_code import working_directory_importable
from fnrl.storage.folder import is_run_folder, read_summary

log = logging.getLogger("fnrl")
_MOST_POINTS = 10_000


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
    return {name: load_point(source, point, trust, over_agents) for name, point in points.items()}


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
    """Train every combination of some values. Called again with the same `out`, it resumes.

    A point whose env raises has the status `failed` in its summary, and the others still train.

    Args:
        config: A preset's name, a YAML file or a dict, as for `train`.
        grid: By dotted key, the values to try.
        out: Gets a run folder for each point.
        shard: With `(i, n)`, train only the `i`th of `n` shares, counted from 0.
        progress: Whether to show progress on standard error.
        trust: As for `train`.

    Returns:
        A result for each point that this call was to train.

    Examples:
        >>> grid = {"agent.gamma": [0.95, 0.99], "train.steps": [1_100]}
        >>> len(fnrl.sweep("sac-pendulum", grid, out="runs/gamma", progress=False))
        2
    """
    check_shard(shard, "sweep")
    folder = Path(out).expanduser()
    if is_run_folder(folder):
        raise ConfigError(f"{folder} holds a single run. Choose another folder for the sweep.")
    points = load_points(config, grid, trust)
    for agent, keys in {own.agent.name: keys for own, keys in points.values() if keys}.items():
        log.warning(
            "%s trains without %s, which it does not have.", agent, ", ".join(f"`{key}`" for key in keys)
        )
    configs = {folder / name: settled(own, folder / name) for name, (own, _) in points.items()}
    programs = {path: program_of(point) for path, point in configs.items()}
    paths = sorted(configs, key=programs.__getitem__)  # so that a shard holds few programs
    paths = paths[len(paths) * shard[0] // shard[1] : len(paths) * (shard[0] + 1) // shard[1]]
    for batch in planned_batches({path: configs[path] for path in paths}):
        log.info("Training %s point(s) in one program, from %s.", len(batch), batch[0].name)
        train_together({path: configs[path] for path in batch}, progress)
    return [Result(path, read_summary(path)) for path in paths]
