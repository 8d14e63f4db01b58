"""Checkpoints: arrays beside a manifest, in a folder that takes its name only once it is whole."""

import logging
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fnrl.errors import ConfigError, TrainingError
from fnrl.storage.files import PARTIAL, read_json, set_aside, sync, to_json
from fnrl.storage.migrations import newest_version, upgraded
from fnrl.storage.migrations.checkpoint import CHAIN, read_orbax
from fnrl.storage.progress import RunProgress
from fnrl.storage.replay_files import ROWS, StoredArray, open_rows
from fnrl.training import distributed

_NAME = re.compile(r"(0|[1-9][0-9]*)(?:-([1-9][0-9]*))?")  # the step, and at step 0 the offline updates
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
    progress: RunProgress
    names: Mapping[str, str]  # each array's, and the one that it is stored under
    in_orbax: bool = False

    def arrays(self, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, np.ndarray]:
        """Reads only the arrays whose name is `wanted`."""
        names = {name: stored for name, stored in self.names.items() if wanted(name)}
        if self.in_orbax:
            arrays = read_orbax(self.path, list(names.values()), len(self.progress.runs))
            return {name: arrays[stored] for name, stored in names.items()}
        with safetensors.safe_open(self.path / _STATE, "numpy") as file:
            return {
                name: np.asarray(open_rows(self.path / _REPLAY, stored))
                if name.startswith(ROWS)
                else file.get_tensor(stored)
                for name, stored in names.items()
            }

    def rows(self) -> Mapping[str, StoredArray]:
        """The replay buffer's arrays, to be read in slices. Orbax compressed each as a whole."""
        if self.in_orbax:
            return self.arrays(lambda name: name.startswith(ROWS))
        names = {name: stored for name, stored in self.names.items() if name.startswith(ROWS)}
        return {name: open_rows(self.path / _REPLAY, stored) for name, stored in names.items()}

    def without_rows(self) -> "Checkpoint":
        names = {name: stored for name, stored in self.names.items() if not name.startswith(ROWS)}
        return replace(self, progress=self.progress.model_copy(update={"replay_saved": False}), names=names)


def _place(name: str) -> tuple[int, int] | None:
    found = _NAME.fullmatch(name)
    return (int(found[1]), int(found[2] or 0)) if found else None


def _name_for(progress: RunProgress) -> str:
    return f"0-{progress.updates}" if progress.updates and not progress.step else str(progress.step)


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def paths(self) -> list[Path]:
        """Oldest first, by step and never by file time."""
        places = ((_place(path.name), path) for path in self.folder.glob("*") if path.is_dir())
        return [path for _, path in sorted((place, path) for place, path in places if place)]

    def steps(self) -> list[int]:
        return [int(path.name.partition("-")[0]) for path in self.paths()]

    def are_ours(self) -> bool:
        """Whether fnrl wrote any of them. Other tools name their folders `checkpoints` too."""
        manifests = (self._manifest(path) for path in self.folder.glob("*"))
        return any({"format_version", "progress", "files"} <= manifest.keys() for manifest in manifests)

    def newest_progress(self) -> RunProgress | None:
        """From the newest manifest that is whole. No array is read."""
        whole = (path for path in reversed(self.paths()) if self._is_whole(self._manifest(path)))
        return next((self._open(path).progress for path in whole), None)

    def newest(self) -> Checkpoint | None:
        """The newest one whose agents are whole. The replay buffer's files are not checked."""
        return next(self._with_whole_agents(), None)

    def to_resume(self, last_step: int | None = None) -> Checkpoint | None:
        """The newest one from which training resumes exactly, or else the newest without its replay buffer.

        Nothing is gained by going back from `last_step`, at which training had ended.
        """
        fallback = None
        for checkpoint in self._with_whole_agents():
            path = checkpoint.path
            damage = next(self._damage(path, self._manifest(path), of_replay=True), None)
            if not damage and not checkpoint.progress.rescued:
                return checkpoint
            if damage:
                log.warning("The replay buffer in %s is damaged: %s.", path, damage)
            fallback = fallback or checkpoint.without_rows()
            if checkpoint.progress.step == last_step and not checkpoint.progress.rescued:
                break
        return fallback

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
        final = self.folder / _name_for(progress)
        partial = final.with_name(final.name + PARTIAL)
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
        self._remove(final)
        partial.rename(final)
        sync(self.folder)
        if not progress.rescued:  # the one before it has the replay buffer
            paths = self.paths()
            for old in paths[: paths.index(final) + 1][:-keep]:
                self._remove(old)

    def finish_interrupted_save(self) -> None:
        """A save that was whole, but killed before it took its name, may have replaced an older one."""
        for partial in self.folder.glob(f"*[0-9]{PARTIAL}"):
            final = partial.with_suffix("")
            manifest = self._manifest(partial)
            damage = (
                found for of_replay in (False, True) for found in self._damage(partial, manifest, of_replay)
            )
            if not final.exists() and not any(damage):
                partial.rename(final)

    def set_aside_after(self, resumed: Checkpoint | None) -> None:
        """Training is about to write these again. So is one whose replay buffer could not be read."""
        paths = self.paths()
        for path in paths[paths.index(resumed.path) + 1 :] if resumed else paths:
            log.warning("%s is kept as %s.", path, set_aside(path, self.folder.parent))
        if resumed and (resumed.path / _REPLAY).is_dir() and not resumed.progress.replay_saved:
            set_aside(resumed.path / _REPLAY, self.folder.parent)

    def clear_leftovers(self) -> None:
        for path in self.folder.glob(f"*{PARTIAL}"):
            shutil.rmtree(path, ignore_errors=True)

    def _with_whole_agents(self) -> Iterator[Checkpoint]:
        paths = self.paths()
        damaged = 0
        for path in reversed(paths):
            if damage := next(self._damage(path, self._manifest(path), of_replay=False), None):
                log.warning("The checkpoint %s is damaged (%s). Trying the one before it.", path, damage)
                damaged += 1
            else:
                yield self._open(path)
        if paths and damaged == len(paths):
            raise ConfigError(
                f"every checkpoint in {self.folder} is damaged. To start again, use another folder."
            )

    def _open(self, path: Path) -> Checkpoint:
        manifest = upgraded(self._manifest(path), CHAIN, str(path))
        progress = RunProgress.model_validate(manifest["progress"])
        return Checkpoint(path, progress, manifest["arrays"], manifest.get("in_orbax", False))

    @staticmethod
    def _remove(path: Path) -> None:
        if path.exists():  # renamed first, so that half of it is never found
            shutil.rmtree(path.rename(path.with_name(f"{path.name}.old{PARTIAL}")))

    @staticmethod
    def _seal(folder: Path, progress: RunProgress, names: list[str]) -> None:
        """Write the manifest, and put every file on disk."""
        files = [path for path in folder.rglob("*") if path.is_file()]
        manifest = {
            "format_version": newest_version(CHAIN),
            "progress": progress.model_dump(by_alias=True),
            "arrays": {name: name for name in names},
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
    def _is_whole(manifest: dict[str, Any]) -> bool:
        """Nothing in a manifest is believed before this, not even its version."""
        content = {key: value for key, value in manifest.items() if key != "checksum"}
        return manifest.get("checksum") == zlib.crc32(to_json(content).encode())

    def _damage(self, path: Path, manifest: dict[str, Any], of_replay: bool) -> Iterator[str]:
        if not self._is_whole(manifest):
            yield "its manifest is unreadable"
            return
        for name, checksum in manifest.get("files", {}).items():
            # A copy of a best policy has a checksum of its own, and the agents do not need it.
            if name.startswith(f"{_REPLAY}/") != of_replay or name.startswith("best-"):
                continue
            if not (path / name).is_file() or _checksum(path / name) != checksum:
                yield f"{name} is missing or has changed"
