"""A run's folder: who may write to it, its config and its summary."""

import functools
import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any

import filelock

from fnrl.config.schema import Config
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml
from fnrl.errors import ConfigError, check_format
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.files import PARTIAL, read_json, to_json, write_atomically
from fnrl.training import distributed

FORMAT, FORMAT_VERSION = "fnrl-run", 1
_LOCK = ".lock"


def read_summary(folder: Path) -> dict[str, Any]:
    summary = read_json(folder / "summary.json") if (folder / "summary.json").is_file() else {}
    if summary.get("format") != FORMAT:
        raise ConfigError(f"{folder} is not a run folder")
    check_format(summary.get("format_version"), FORMAT_VERSION, str(folder))
    return summary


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
        self.path, self.config, self.checkpoints = path, config, Checkpoints(path)
        self._commit, self._lock = _git_commit(), filelock.FileLock(path / _LOCK)
        if not distributed.is_leader():
            return
        try:
            self._refuse_foreign()
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise ConfigError(f"another run is writing to {path}") from None
        except OSError as error:
            raise ConfigError(f"cannot write to {path}: {error.strerror}") from None

    def check_same_run(self) -> None:
        if not self.checkpoints.steps() and not any(
            p.stat().st_size for p in self.path.glob("metrics.jsonl")
        ):
            return  # it never got going, so there is nothing to mix up
        changes = load_config(self.path / "config.yaml").differences(self.config)
        if changes:
            lines = "".join(f"  {key}: {old} -> {new}\n" for key, (old, new) in changes.items())
            raise ConfigError(
                f"{self.path} holds a run with other settings:\n{lines}Choose another folder. To start there "
                f"from this run's networks, add train.init_from={self.path}"
            )

    def write_config(self) -> None:
        write_atomically(self.path / "config.yaml", dump_yaml(self.config.stored()).encode())

    def write_summary(self, facts: dict[str, Any]) -> None:
        summary = {"format": FORMAT, "format_version": FORMAT_VERSION, **facts}
        summary |= {"versions": _versions(), "git_commit": self._commit}
        write_atomically(self.path / "summary.json", to_json(summary, 2).encode())

    def close(self) -> None:
        self._lock.release()

    def _refuse_foreign(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file. Choose a folder for the run.")
        if {entry.name for entry in self.path.iterdir()} <= {_LOCK, f"summary.json{PARTIAL}"}:
            return
        try:
            read_summary(self.path)
        except ConfigError as error:
            raise ConfigError(f"{error}. It is not empty, so fnrl will not write to it.") from None
