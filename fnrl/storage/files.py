"""Writes that leave either the old file or the whole new one, whenever the process dies."""

import contextlib
import errno
import itertools
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fnrl.errors import ConfigError, TrainingError

PARTIAL = ".partial"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def sync(path: Path) -> None:
    """Put a file or a folder on disk. Many network and FUSE file systems cannot sync a folder."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        unsupported = error.errno in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
        refused = path.is_dir() and error.errno in (errno.EBADF, errno.EACCES, errno.EPERM)
        if not (unsupported or refused):
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """A run that cannot write has failed, and the message says how to go on."""
    try:
        yield
    except OSError as error:
        raise TrainingError(
            f"cannot write to {folder}: {error}. Once that is fixed, run the same command again. "
            "Training resumes from the newest checkpoint."
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A unique path to write a file or a folder to. When the block ends well, it takes the name `path`."""
    with tempfile.TemporaryDirectory(PARTIAL, ".fnrl-", path.parent) as scratch:
        partial = Path(scratch, path.name)  # some writers choose their format by the suffix
        yield partial
        sync(partial)
        partial.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def set_aside(path: Path, run_folder: Path, copy: bool = False) -> Path:
    """In place of deleting or replacing what a run cannot use. Returns where it now is."""
    places = (run_folder / "set-aside" / str(number) / path.name for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    place.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copyfile if copy else shutil.move)(path, place)
    return place


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinities become null."""
    return json.dumps(_finite(value), indent=indent) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
    if not isinstance(value, dict):
        raise ConfigError(f"cannot read {path}: it holds no JSON object")
    return value
