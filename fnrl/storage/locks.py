"""One writer at a time. The system frees a lock if its process is killed."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from fnrl.errors import ConfigError

MARKER = "-marker"  # ends the name of the file that takes a lock's place, on a file system that has no locks
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)


@contextlib.contextmanager
def locked(file: Path, guarded: Path, remove: bool = False) -> Iterator[None]:
    """Holds a lock on `file`, or refuses at once. With `remove`, the file goes when the block ends."""
    lock: filelock.BaseFileLock = filelock.FileLock(file)
    try:
        try:
            lock.acquire(timeout=0)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            lock = filelock.SoftFileLock(file.with_name(file.name + MARKER))
            lock.acquire(timeout=0)
    except filelock.Timeout:
        raise ConfigError(
            f"another run is writing to {guarded}. If none is, delete {lock.lock_file}, which a "
            "killed run leaves behind on a file system without locks."
        ) from None
    try:
        yield
    finally:
        if remove:
            with contextlib.suppress(OSError):  # Windows removes no open file, and filelock then does
                file.unlink()
        lock.release()
