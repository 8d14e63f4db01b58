"""`fnrl.train`."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fnrl.agents.own_algorithms import load_algorithm
from fnrl.algorithms.registry import REGISTRY
from fnrl.config.schema import Config
from fnrl.config.sources import Source, check_keys_apply, default_out, load_config, locate
from fnrl.errors import ConfigError
from fnrl.policies.files import load_policy
from fnrl.policies.policy import Policy
from fnrl.policies.trust import require_trust, still_named, training_code
from fnrl.runs.callbacks import Callback
from fnrl.runs.launch import train_folders
from fnrl.runs.plan import Plan
from fnrl.runs.same_run import is_finished, settled
from fnrl.runs.writer import RunWriter
from fnrl.settings.user_code import working_directory_importable
from fnrl.storage.folder import is_run_folder, read_summary

log = logging.getLogger("fnrl")


@dataclass(frozen=True)
class Result:
    """A run folder, and the content of its summary.json."""

    out: Path
    summary: dict[str, Any]

    @property
    def returns(self) -> dict[int, float | None]:
        """Each seed's final return; `None` if it failed or was not evaluated."""
        return {run["seed"]: run["return"] for run in self.summary["runs"]}

    def policy(self, *, seed: int | None = None, best: bool = False) -> Policy:
        return load_policy(self.out, seed=seed, best=best, trust=True)


def train(
    config: Source,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    trust: bool | None = None,
) -> Result:
    """Train an agent, and keep its logs, checkpoints and policies in a run folder.

    Called again with the same `out`, it resumes. A larger `train.steps` extends a finished run.

    Args:
        config: A preset's name, a YAML file, a run folder, or a dict of sections.
        overrides: Values by dotted key, which replace the config's.
        out: The run folder. By default it is under `runs/`, and named after the config and the overrides.
        callbacks: Each gets a `Report` for every logged entry, and stops the run by returning `True`.
        progress: Whether to show progress on standard error.
        trust: Whether to call code that a run folder's config names. It is needed unless you trained the run.

    Returns:
        The run folder, its summary, and a way to its policies.

    Examples:
        >>> result = fnrl.train("sac-pendulum", {"train.steps": 1_100}, out="runs/sac", progress=False)
        >>> result.summary["status"], list(result.returns)
        ('finished', [0])
    """
    loaded, path = load_for_training(config, overrides, out, trust)
    return finished_result(loaded, path) or train_with(loaded, path, callbacks, progress)


def load_for_training(
    source: Source,
    overrides: Mapping[str, Any] | None,
    out: str | os.PathLike[str] | None,
    trust: bool | None,
) -> tuple[Config, Path]:
    """The config as it will train, and its run folder."""
    config = load_trusted(source, overrides or {}, trust)
    path = default_out(source, overrides) if out is None else Path(out).expanduser()
    if not is_run_folder(path):  # a run resumes with the command that began it
        check_keys_apply(config, source, overrides)
    return settled(config, path), path


def load_trusted(source: Source, overrides: Mapping[str, Any], trust: bool | None) -> Config:
    config = load_config(source, overrides)
    check_source_trust(source, config, overrides, trust)
    if config.agent.name in REGISTRY:
        return config
    load_algorithm(config.agent.name)
    return load_config(source, overrides)  # now with that algorithm's own config class


def check_source_trust(
    source: Source, config: Config, overrides: Mapping[str, Any], trust: bool | None
) -> None:
    """A config that the user names is their own, unless it is a run's, or they say otherwise."""
    if isinstance(source, Mapping):
        return
    folder = locate(source).parent
    if (
        trust is False
        or folder == Path(source).expanduser()
        or (locate(source).name == "config.yaml" and is_run_folder(folder))
    ):
        written = training_code(config)
        with contextlib.suppress(ConfigError):  # it may need the overrides in order to be whole
            written = training_code(load_config(source))
        code = still_named(written, training_code(config), overrides)
        require_trust(code, Path(source), trust, folder)


def finished_result(config: Config, path: Path) -> Result | None:
    if not is_finished(config, path):
        return None
    log.info("%s is finished. A larger `train.steps` extends it.", path)
    return Result(path, read_summary(path))


def train_with(
    config: Config, path: Path, callbacks: Sequence[Callback] = (), progress: bool = True
) -> Result:
    """`train`, for a caller that has loaded the config."""
    with (
        working_directory_importable(),
        contextlib.closing(Plan(config)) as plan,
        contextlib.closing(RunWriter(path, plan.config)) as writer,
    ):
        writer.note_plan(plan)
        if writer.finished:
            log.info("%s is finished. A larger `train.steps` extends it.", path)
        else:
            train_folders(plan, [writer], callbacks, progress)
    return Result(path, read_summary(path))
