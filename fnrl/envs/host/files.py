"""Keeps a copy of an env that does not train, such as evaluation's, from writing over training's files.

Python tells an audit hook of each file just before it is opened. The file that is there moves aside, so the
copy writes a new one, and afterwards the old one comes back. A handle follows its file through both moves:
training's goes on writing to the old one, and the copy's to a file that has lost its name.
"""

import contextlib
import functools
import os
import secrets
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path

import psutil

# What these open is shared by the whole process, whichever copy happens to come first.
_SHARED_BY_ALL = ("logging", "importlib")


class _Watch(threading.local):
    only: Collection[Path] | None = None
    written: dict[Path, Path | None] | None = None  # each file, and where its old content waits


_watch = _Watch()


def _on_event(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or _watch.written is None:
        return
    name, mode, _ = arguments
    if (
        not isinstance(mode, str)
        or not {*mode} & {"w", "a"}
        or not isinstance(name, str | bytes | os.PathLike)
    ):
        return
    path = Path(os.fsdecode(name)).resolve()
    if path in _watch.written or (_watch.only is not None and path not in _watch.only):
        return
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    if any(caller.partition(".")[0] in _SHARED_BY_ALL for caller in callers):
        return
    with contextlib.suppress(OSError):  # a device's file cannot move, and has no content to lose
        if not path.exists():
            _watch.written[path] = None
        elif path.is_file():
            _watch.written[path] = path.rename(path.with_name(f"{path.name}.kept-{secrets.token_hex(4)}"))


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # it can never be removed, so one serves all


@contextlib.contextmanager
def files_kept(only: Collection[str] | None = None) -> Iterator[set[str]]:
    """Undoes the block's writes to files, or to `only` these. It yields a set, which then names them.

    A new file that the block has closed again stays, since it may be a model or a cache that is read later.
    """
    names: set[str] = set()
    if _watch.written is not None:  # the outer block undoes them
        yield names
        return
    _listen()
    _watch.only = None if only is None else {Path(name).resolve() for name in only}
    written: dict[Path, Path | None] = {}
    _watch.written = written
    try:
        yield names
    finally:
        _watch.written = None
        has_new_files = None in written.values()
        still_open = {Path(file.path) for file in psutil.Process().open_files()} if has_new_files else set()
        for path, old in written.items():
            if old is not None:
                old.replace(path)
            elif path in still_open:
                path.unlink()
            if old is not None or path in still_open or path.exists():
                names.add(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))
