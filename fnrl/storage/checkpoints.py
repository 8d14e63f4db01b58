"""Checkpoints: arrays beside a manifest, in a folder that takes its name only once it is whole."""

import logging
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fnrl.errors import ConfigError, TrainingError, check_format
from fnrl.storage import migrate
from fnrl.storage.files import PARTIAL, read_json, sync, to_json
from fnrl.storage.progress import RunProgress
from fnrl.storage.replay_files import ROWS, StoredArray, open_rows
from fnrl.training import distributed

FORMAT_VERSION = 2
_STATE = "state.safetensors"
_REPLAY = "replay"
log = logging.getLogger("fnrl")

# Writes replay into a folder, and returns the names of its arrays.
RowSaver = Callable[[Path], list[str]]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


@dataclass(frozen=True)
class Checkpoint:
    """Each array has a leading axis of seeds."""

    path: Path
    format_version: int
    progress: RunProgress
    names: list[str]

    def arrays(self, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, np.ndarray]:
        """Reads only the arrays whose name is `wanted`."""
        names = [name for name in self.names if wanted(name)]
        if self.format_version == 1:
            return migrate.read_first_format(self.path, names, len(self.progress.runs))
        with safetensors.safe_open(self.path / _STATE, "numpy") as file:
            return {
                name: np.asarray(open_rows(self.path / _REPLAY, name))
                if name.startswith(ROWS)
                else file.get_tensor(name)
                for name in names
            }

    def rows(self) -> Mapping[str, StoredArray]:
        """Replay's arrays, to be read in slices. Format 1 compressed each as a whole, so it is read whole."""
        if self.format_version == 1:
            return self.arrays(lambda name: name.startswith(ROWS))
        return {name: open_rows(self.path / _REPLAY, name) for name in self.names if name.startswith(ROWS)}


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("*") if path.is_dir())
        return sorted(
            int(name) for name in names if name.isascii() and name.isdigit() and name == str(int(name))
        )

    def are_ours(self) -> bool:
        """Whether fnrl wrote any of them. Other tools name their folders `checkpoints` too."""
        manifests = (self._manifest(path) for path in self.folder.glob("*"))
        return any({"format_version", "progress", "files"} <= manifest.keys() for manifest in manifests)

    def newest(self, with_replay: bool = True) -> Checkpoint | None:
        """The newest whole checkpoint, by its step and never by its file time.

        Without `with_replay`, replay's files are not opened, and so not checked.
        """
        steps = self.steps()
        for step in reversed(steps):
            path = self.folder / str(step)
            manifest = self._manifest(path)
            if isinstance(manifest.get("format_version"), int):
                check_format(manifest["format_version"], FORMAT_VERSION, str(path))
            if not (damage := next(self._damage(path, manifest, with_replay), None)):
                return Checkpoint(path, manifest["format_version"], *migrate.checkpoint_contents(manifest))
            log.warning("The checkpoint %s is damaged (%s). Trying the one before it.", path, damage)
        if steps:
            raise ConfigError(
                f"every checkpoint in {self.folder} is damaged. To start again, use another folder."
            )
        return None

    def save(
        self,
        progress: RunProgress,
        arrays: Mapping[str, np.ndarray],
        save_rows: RowSaver | None,
        copies: Sequence[Path],
        keep: int,
    ) -> None:
        """Every process calls it, and writes the replay that it holds. The leader does the rest.

        The checkpoint keeps a copy of each file of `copies`. The `keep` newest checkpoints stay.
        """
        step = progress.step
        partial = self.folder / f"{step}{PARTIAL}"
        final = self.folder / str(step)
        try:
            if distributed.is_leader():
                self.clear_leftovers()
                partial.mkdir(parents=True)
            row_names = save_rows(partial / _REPLAY) if save_rows else []
            distributed.barrier()
            if not distributed.is_leader():
                return
            arrays = {name: np.asarray(array, order="C") for name, array in arrays.items() if array.size}
            (partial / _STATE).write_bytes(safetensors.numpy.save(arrays))
            for path in copies:
                shutil.copyfile(path, partial / path.name)
            self._seal(partial, progress, sorted([*arrays, *row_names]))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            shutil.rmtree(partial, ignore_errors=True)
            cause = str(error).partition(" [source locations=")[0]
            raise TrainingError(f"cannot save {final}; earlier checkpoints are untouched: {cause}") from error
        self._remove(step)
        partial.rename(final)
        sync(self.folder)
        for old in [each for each in self.steps() if each <= step][:-keep]:
            self._remove(old)

    def finish_interrupted_save(self) -> None:
        """A save that was whole, but killed before it took its name, may have replaced an older one."""
        for partial in self.folder.glob(f"*[0-9]{PARTIAL}"):
            final = partial.with_suffix("")
            if not final.exists() and not any(self._damage(partial, self._manifest(partial), True)):
                partial.rename(final)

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
    def _seal(folder: Path, progress: RunProgress, names: list[str]) -> None:
        """Write the manifest, and put every file on disk."""
        files = [path for path in folder.rglob("*") if path.is_file()]
        manifest = {
            "format_version": FORMAT_VERSION,
            "progress": progress.model_dump(by_alias=True),
            "arrays": names,
            "files": {path.relative_to(folder).as_posix(): _checksum(path) for path in files},
        }
        manifest["checksum"] = zlib.crc32(to_json(manifest).encode())
        (folder / "manifest.json").write_text(to_json(manifest, 1))
        for path in (*folder.rglob("*"), folder):
            sync(path)

    @staticmethod
    def _manifest(path: Path) -> dict[str, Any]:
        try:
            return read_json(path / "manifest.json")
        except ConfigError:
            return {}

    @staticmethod
    def _damage(path: Path, manifest: dict[str, Any], with_replay: bool) -> Iterator[str]:
        content = {key: value for key, value in manifest.items() if key != "checksum"}
        if manifest.get("checksum") != zlib.crc32(to_json(content).encode()):
            yield "its manifest is unreadable"
            return
        for name, checksum in manifest["files"].items():
            if not with_replay and name.startswith(f"{_REPLAY}/"):
                continue
            if not (path / name).is_file() or _checksum(path / name) != checksum:
                yield f"{name} is missing or has changed"
