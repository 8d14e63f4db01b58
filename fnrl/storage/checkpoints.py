"""Checkpoints: Orbax arrays beside a manifest, in a folder that takes its name only once it is whole."""

import glob
import logging
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.errors import ConfigError, TrainingError, check_format
from fnrl.storage.files import PARTIAL, read_json, sync, to_json
from fnrl.training import distributed

FORMAT_VERSION = 1
log = logging.getLogger("fnrl")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    progress: dict[str, Any]

    def arrays(self) -> dict[str, np.ndarray]:
        import orbax.checkpoint as ocp  # slow to import, and a run starts without it

        with ocp.PyTreeCheckpointer() as checkpointer:
            wanted = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in self.progress["arrays"]}
            arrays = checkpointer.restore(self.path.resolve() / "arrays", restore_args=wanted)
        runs = len(self.progress["runs"])
        return {name: a[:runs] if name.startswith("replay.") else a for name, a in arrays.items()}


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("*") if path.is_dir())
        return sorted(
            int(name) for name in names if name.isascii() and name.isdigit() and name == str(int(name))
        )

    def newest(self) -> Checkpoint | None:
        """The newest whole checkpoint, by its step and never by its file time."""
        steps = self.steps()
        for step in reversed(steps):
            path = self.folder / str(step)
            manifest = self._manifest(path)
            if isinstance(manifest.get("format_version"), int):
                check_format(manifest["format_version"], FORMAT_VERSION, str(path))
            if not (damage := next(self._damage(path, manifest), None)):
                return Checkpoint(path, manifest["progress"])
            log.warning("The checkpoint %s is damaged (%s). Trying the one before it.", path, damage)
        if steps:
            raise ConfigError(
                f"every checkpoint in {self.folder} is damaged. To start again, use another folder."
            )
        return None

    def save(self, step: int, arrays: dict[str, Any], progress: dict[str, Any], keep: int) -> None:
        """Every process calls it, and writes the shards that it holds. The leader does the rest."""
        import orbax.checkpoint as ocp

        arrays = {name: array for name, array in arrays.items() if array.size}  # Orbax refuses empty ones
        progress = progress | {"arrays": sorted(arrays)}
        partial, final = self.folder / f"{step}{PARTIAL}", self.folder / str(step)
        try:
            if distributed.is_leader():
                self.clear_leftovers()
                partial.mkdir(parents=True)
            distributed.barrier()
            # Orbax finds its database's parts by globbing, and silently finds none under such a path.
            one_database = not glob.has_magic(str(partial.resolve()))
            with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=one_database)) as checkpointer:
                checkpointer.save(partial.resolve() / "arrays", arrays)
            if not distributed.is_leader():
                return
            for note in partial.glob("arrays/commit_success.txt"):
                note.write_bytes(b"")  # it holds the absolute path, and folders get shared
            files = {
                p.relative_to(partial).as_posix(): _checksum(p) for p in partial.rglob("*") if p.is_file()
            }
            manifest = {"format_version": FORMAT_VERSION, "progress": progress, "files": files}
            manifest["checksum"] = zlib.crc32(to_json(manifest).encode())
            (partial / "manifest.json").write_text(to_json(manifest, 1))
            for path in (*partial.rglob("*"), partial):
                sync(path)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            shutil.rmtree(partial, ignore_errors=True)
            raise TrainingError(f"cannot save {final}; earlier checkpoints are untouched: {error}") from error
        self._remove(step)
        partial.rename(final)
        sync(self.folder)
        for old in [each for each in self.steps() if each <= step][:-keep]:
            self._remove(old)

    def finish_interrupted_save(self) -> None:
        """A save that was whole, but killed before it took its name, may have replaced an older one."""
        for partial in self.folder.glob(f"*[0-9]{PARTIAL}"):
            if not partial.with_suffix("").exists() and not any(
                self._damage(partial, self._manifest(partial))
            ):
                partial.rename(partial.with_suffix(""))

    def remove_after(self, step: int) -> None:
        for later in self.steps():
            if later > step:
                self._remove(later)

    def clear_leftovers(self) -> None:
        for path in self.folder.glob(f"*{PARTIAL}"):
            shutil.rmtree(path, ignore_errors=True)

    def _remove(self, step: int) -> None:
        if (self.folder / str(step)).exists():  # renamed first, so that half of it is never found
            shutil.rmtree((self.folder / str(step)).rename(self.folder / f"{step}.old{PARTIAL}"))

    @staticmethod
    def _manifest(path: Path) -> dict[str, Any]:
        try:
            return read_json(path / "manifest.json")
        except ConfigError:
            return {}

    @staticmethod
    def _damage(path: Path, manifest: dict[str, Any]) -> Iterator[str]:
        content = {key: value for key, value in manifest.items() if key != "checksum"}
        if manifest.get("checksum") != zlib.crc32(to_json(content).encode()):
            yield "its manifest is unreadable"
        for name, checksum in manifest["files"].items():
            if not (path / name).is_file() or _checksum(path / name) != checksum:
                yield f"{name} is missing or has changed"
