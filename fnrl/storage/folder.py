"""A run's folder: who may write to it, its config and its summary."""

import contextlib
import shlex
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config
from fnrl.config.yaml_text import dump_yaml
from fnrl.errors import ConfigError, TrainingError
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.files import DISK_FULL, PARTIAL, read_json, set_aside, to_json, write_atomically
from fnrl.storage.launches import git_state, versions
from fnrl.storage.locks import MARKER, locked
from fnrl.storage.migrations import newest_version, upgraded
from fnrl.storage.migrations.summary import CHAIN
from fnrl.training import distributed

FORMAT = "fnrl-run"
_LOCK = ".lock"
RUN_FILES = (
    *("config.yaml*", "summary.json*", "metrics.jsonl*", ".lock*"),
    *("checkpoints", "policies", "set-aside", "tensorboard", "wandb", "profile"),
)
# A folder with only these counts as empty: a start that was cut short left them, or the system, or a tool.
_LITTER = (
    *(_LOCK, _LOCK + MARKER, f".fnrl-*{PARTIAL}", f"summary.json{PARTIAL}"),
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
        return upgraded(summary, CHAIN, str(folder))
    if is_run_folder(folder):
        raise LostSummary(f"{folder / 'summary.json'} is missing or damaged. {how_to_rebuild(folder)}")
    raise ConfigError(f"{folder} is not a run folder")


def summary_if_any(folder: Path) -> dict[str, Any]:
    """Empty where there is none, or it is lost."""
    return read_summary(folder) if _own_summary(folder) else {}


class RunFolder:
    """The leader holds the folder's lock until closed. The system frees it if the process is killed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self._code = {"versions": versions(), "git_commit": git_state()[0]}
        self._lock = contextlib.ExitStack()
        if not distributed.is_leader():
            return
        try:
            self._refuse_foreign()
            path.mkdir(parents=True, exist_ok=True)
            self._lock.enter_context(locked(path / _LOCK, path))
        except OSError as error:
            kind = TrainingError if error.errno in DISK_FULL else ConfigError
            raise kind(f"cannot write to {path}: {error.strerror}") from None

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / "config.yaml", dump_yaml(config.stored()).encode())

    def write_summary(self, facts: dict[str, Any]) -> None:
        path = self.path / "summary.json"
        before = summary_if_any(self.path)
        if not before and path.exists():
            set_aside(path, self.path)
        earlier = list(before.get("earlier_code", []))
        code = {key: before.get(key) for key in self._code}
        if (before.get("steps") or before.get("updates")) and code != self._code:
            earlier.append({"until_step": before["steps"], **code})
        summary = {"format": FORMAT, "format_version": newest_version(CHAIN), **facts, **self._code}
        write_atomically(path, to_json(summary | {"earlier_code": earlier}, 2).encode())

    def close(self) -> None:
        self._lock.close()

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
