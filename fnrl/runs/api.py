"""`fnrl.train`."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config
from fnrl.config.sources import Source, default_out, load_config, locate
from fnrl.policies.files import load_policy
from fnrl.policies.policy import Policy
from fnrl.policies.trust import announce_code, named_code
from fnrl.runs.callbacks import Callback
from fnrl.runs.plan import Plan
from fnrl.runs.run_envs import RunEnvs
from fnrl.runs.session import train_folders
from fnrl.runs.writer import RunWriter
from fnrl.settings.user_code import working_directory_importable
from fnrl.storage.folder import as_it_was_trained, is_run_folder, read_summary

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
) -> Result:
    """Train from a preset's name, a YAML file or a dict. Called again with the same `out`, it resumes.

    `overrides` has dotted keys, such as `{"train.steps": 5_000}`. Each callback gets a `Report` for
    every row of metrics.jsonl, and stops the run by returning `True`.
    """
    loaded = load_for_training(config, overrides)
    path = run_path(config, overrides, out)
    return train_with(RunEnvs(as_it_was_trained(loaded, path)), path, callbacks, progress)


def load_for_training(source: Source, overrides: Mapping[str, Any] | None) -> Config:
    config = load_config(source, overrides)
    if not isinstance(source, Mapping) and is_run_folder(locate(source).parent):
        announce_code(named_code(config, training=True), source)
    return config


def run_path(source: Source, overrides: Mapping[str, Any] | None, out: str | os.PathLike[str] | None) -> Path:
    return default_out(source, overrides) if out is None else Path(out).expanduser()


def train_with(
    envs: RunEnvs, path: Path, callbacks: Sequence[Callback] = (), progress: bool = True
) -> Result:
    """`train`, for a caller that has loaded the config and may have built its first env."""
    with (
        working_directory_importable(),
        contextlib.closing(Plan(envs.config, envs)) as plan,
        contextlib.closing(RunWriter(path, plan.config)) as writer,
    ):
        if writer.finished:
            log.info("%s is finished. A larger `train.steps` extends it.", path)
        else:
            train_folders(plan, [writer], callbacks, progress)
    return Result(path, read_summary(path))
