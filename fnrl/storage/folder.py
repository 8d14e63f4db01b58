"""A run's folder: who may write to it, its config and its summary."""

import errno
import functools
import importlib.metadata
import platform
import shlex
import subprocess
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import filelock

from fnrl.config.schema import Config
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml
from fnrl.errors import ConfigError, TrainingError, check_format
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.files import DISK_FULL, PARTIAL, read_json, to_json, write_atomically
from fnrl.training import distributed

FORMAT = "fnrl-run"
FORMAT_VERSION = 1
_LOCK = ".lock"
_MARKER = ".lock-marker"  # in its place, on a file system that has no locks
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)
RUN_FILES = (
    *("config.yaml*", "summary.json*", "metrics.jsonl*", ".lock*"),
    *("checkpoints", "policies", "set-aside", "tensorboard", "wandb", "profile"),
)
# A folder with only these counts as empty: a start that was cut short left them, or the system, or a tool.
_LITTER = (
    *(_LOCK, _MARKER, f".fnrl-*{PARTIAL}", f"summary.json{PARTIAL}"),
    *(".DS_Store", "._*", "Thumbs.db", "desktop.ini", ".directory", "lost+found", ".nfs*"),
    *(".gitkeep", ".gitignore", ".ipynb_checkpoints"),
)


class LostSummary(ConfigError):
    """A run folder whose summary.json is missing or damaged."""


def how_to_rebuild(folder: Path) -> str:
    return f"`fnrl train {shlex.quote(str(folder))}` rebuilds it."


def _own_summary(folder: Path) -> dict[str, Any] | None:
    try:
        summary = read_json(folder / "summary.json")
    except ConfigError:
        return None
    return summary if summary.get("format") == FORMAT else None


def is_run_folder(folder: Path) -> bool:
    """Its summary says so. If that is lost, a checkpoint does, or before the first one its config and log."""
    if _own_summary(folder) or Checkpoints(folder).are_ours():
        return True
    config = folder / "config.yaml"
    started = config.is_file() and (folder / "metrics.jsonl").is_file()
    return started and config.read_bytes().startswith(b"format_version:")


def read_summary(folder: Path) -> dict[str, Any]:
    if summary := _own_summary(folder):
        check_format(summary.get("format_version"), FORMAT_VERSION, str(folder))
        return summary
    if is_run_folder(folder):
        raise LostSummary(f"{folder / 'summary.json'} is missing or damaged. {how_to_rebuild(folder)}")
    raise ConfigError(f"{folder} is not a run folder")


def as_it_was_trained(config: Config, folder: Path) -> Config:
    """What `config` leaves open stays as in the run that it resumes: its masks, and its schedule's length."""
    if not Checkpoints(folder).are_ours():
        return config
    stored = load_config(folder / "config.yaml")
    for section, key in (("env", "action_masks"), ("agent", "lr_schedule_updates")):
        own = getattr(config, section)
        before = getattr(getattr(stored, section), key, None)
        if key not in own.model_fields_set and None not in (before, getattr(own, key, None)):
            config = config.model_copy(update={section: own.model_copy(update={key: before})})
    return config


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("fnrl", "jax", "jaxlib", "flax", "optax", "numpy", "gymnasium"):
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            versions[package] = "unknown"
    return versions


def _git_commit() -> str | None:
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


class RunFolder:
    """The leader holds the folder's lock until closed. The system frees it if the process is killed."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self.checkpoints = Checkpoints(path)
        self._commit = _git_commit()
        self._lock: filelock.BaseFileLock = filelock.FileLock(path / _LOCK)
        if not distributed.is_leader():
            return
        try:
            self._refuse_foreign()
            path.mkdir(parents=True, exist_ok=True)
            self._take_lock()
        except filelock.Timeout:
            raise ConfigError(
                f"another run is writing to {path}. If none is, delete {self._lock.lock_file}, which a "
                "killed run leaves behind on a file system without locks."
            ) from None
        except OSError as error:
            kind = TrainingError if error.errno in DISK_FULL else ConfigError
            raise kind(f"cannot write to {path}: {error.strerror}") from None

    def check_same_run(self) -> None:
        if not self.checkpoints.steps() and not any(
            p.stat().st_size for p in self.path.glob("metrics.jsonl")
        ):
            return  # it never got going, so there is nothing to mix up
        changes = load_config(self.path / "config.yaml").differences(self.config)
        if self.checkpoints.steps() == [0]:  # before the first env step, offline training can be extended
            changes.pop("train.offline_updates", None)
        if all(changes.get("replay.data", [None])):  # a dataset may move, because its checksum is compared
            del changes["replay.data"]
        if changes:
            lines = "".join(f"  {key}: {old} -> {new}\n" for key, (old, new) in changes.items())
            raise ConfigError(
                f"{self.path} holds a run with other settings:\n{lines}Choose another folder with `--out`. "
                f"To start there from this run's networks, add train.init_from={self.path}"
            )

    def stored_config(self) -> Config:
        """What the folder was last trained with, or today's config for a new folder."""
        path = self.path / "config.yaml"
        return load_config(path) if path.is_file() and self.checkpoints.steps() else self.config

    def write_config(self) -> None:
        write_atomically(self.path / "config.yaml", dump_yaml(self.config.stored()).encode())

    def write_summary(self, facts: dict[str, Any]) -> None:
        summary = {"format": FORMAT, "format_version": FORMAT_VERSION, **facts}
        summary |= {"versions": _versions(), "git_commit": self._commit}
        write_atomically(self.path / "summary.json", to_json(summary, 2).encode())

    def close(self) -> None:
        self._lock.release()

    def _take_lock(self) -> None:
        try:
            self._lock.acquire(timeout=0)
        except (OSError, NotImplementedError) as error:  # an older filelock raises the second for ENOSYS
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            self._lock = filelock.SoftFileLock(self.path / _MARKER)
            self._lock.acquire(timeout=0)

    def _refuse_foreign(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file. Choose a folder for the run.")
        if all(any(fnmatch(entry.name, litter) for litter in _LITTER) for entry in self.path.iterdir()):
            return
        try:
            read_summary(self.path)
        except LostSummary:
            return
        except ConfigError as error:
            raise ConfigError(
                f"{str(error).rstrip('.')}. It is not empty, so fnrl will not write to it."
            ) from None
