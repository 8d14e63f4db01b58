"""Files that a user asks for by name, such as exports, datasets, videos and plots."""

import contextlib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from fnrl.errors import ConfigError, TrainingError
from fnrl.storage.files import replacing
from fnrl.storage.folder import RUN_FILES, is_run_folder
from fnrl.storage.locks import locked


def refuse_run_file(path: Path) -> None:
    """An output may lie in a run's folder, but not among the files that make up the run."""
    resolved = path.resolve()
    for part in (resolved, *resolved.parents):
        if any(fnmatch(part.name.lower(), name) for name in RUN_FILES) and is_run_folder(part.parent):
            raise ConfigError(f"{path} belongs to the run in {part.parent}. Choose another name.")


@contextlib.contextmanager
def writing_output(path: Path) -> Iterator[Path]:
    """Where to write a file or a folder, which takes the name `path` once the block has ended well.

    A second writer of the same path is refused meanwhile. A folder replaces only an empty one.
    """
    refuse_run_file(path)
    path = path.resolve()
    if path.is_dir() and any(path.iterdir()):
        raise ConfigError(f"{path} already exists, and is a folder that is not empty. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock"), path, remove=True), replacing(path) as partial:
            yield partial
    except OSError as error:
        raise TrainingError(f"cannot write {path}: {error}") from error
