"""Keeps compiled programs from one command to the next. Nothing that is wrong with the cache stops a run."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import jax
import platformdirs

log = logging.getLogger("fnrl")
LIMIT = 2**29  # bytes of the default cache
_SHORTEST_COMPILATION = 0.1  # seconds
_JAX_WARNING = "persistent compilation cache entry"


def _trim(folder: Path, limit: int) -> None:
    """Deletes the entries that were read longest ago.

    JAX's own limit takes a lock at every access, which fails on a read-only or shared file system.
    """
    with contextlib.suppress(OSError):  # another command may be trimming it too
        entries = {path: path.stat() for path in folder.glob("*-cache")}
        kept = 0
        for path in sorted(entries, key=lambda path: entries[path].st_atime, reverse=True):
            kept += entries[path].st_size
            if kept >= limit:
                path.unlink()


@contextlib.contextmanager
def _troubles_noted(folder: str, may_empty: bool) -> Iterator[None]:
    """JAX warns of each entry, and never replaces a damaged one, such as one that a kill cut short."""
    noted: set[bool] = set()
    show = warnings.showwarning

    def note(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        text = str(message)
        if _JAX_WARNING not in text:
            return show(message, category, filename, lineno, file, line)
        reading = "reading" in text
        if not noted:
            reason = text.partition("': ")[2]
            log.warning("The compilation cache %s failed, so launching is slower. %s", folder, reason)
        if reading and may_empty and reading not in noted:
            _trim(Path(folder), 0)
        noted.add(reading)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", f".*{_JAX_WARNING}")
        warnings.showwarning = note
        yield


@contextlib.contextmanager
def keeping_compilations(named: str | None, switched_off: bool) -> Iterator[None]:
    """In the folder that the flag names, or else JAX's own setting, or else in the user's cache folder.

    fnrl deletes files only in the last of these.
    """
    if switched_off:
        jax.config.update("jax_enable_compilation_cache", False)
    default = platformdirs.user_cache_path("fnrl", appauthor=False) / "compiled"
    folder = jax.config.values["jax_compilation_cache_dir"]
    if named is not None or not folder:
        is_url = named is not None and "://" in named  # JAX reads buckets too
        folder = named if is_url else str(default if named is None else Path(named).expanduser().resolve())
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _SHORTEST_COMPILATION)
    is_default = folder == str(default)
    if is_default and not switched_off:
        _trim(default, LIMIT)
    with _troubles_noted(folder, may_empty=is_default):
        yield
