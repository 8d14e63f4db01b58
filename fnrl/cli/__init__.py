"""The `fnrl` command. Progress goes to standard error, and results to standard output."""

import contextlib
import ctypes
import logging
import os
import re
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import TextIO

from fnrl.backend.garbage import lasting_imports
from fnrl.cli.arguments import parse_arguments
from fnrl.errors import ConfigError, FailedWithResult, TrainingError
from fnrl.settings.user_code import working_directory_importable

# Control codes but for the line feed, the overrides of the writing direction, and bytes that are no text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, because the progress bar replaces it.
        with contextlib.suppress(OSError):
            print(printable(record.getMessage()), file=sys.stderr)


def printable(text: str) -> str:
    """Config text and run names must not be able to send control codes to a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Whatever an env prints is not a result, be it from Python, from C or from a subprocess."""
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        if sys.__stdout__ is not None:
            sys.__stdout__.flush()
        with contextlib.suppress(AttributeError, OSError, TypeError):  # C keeps a buffer of its own
            ctypes.CDLL(None).fflush(None)
        os.dup2(results, 1)
        os.close(results)


def _print_result(text: str, results: TextIO) -> None:
    try:
        print(printable(text), file=results, flush=True)
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), results.fileno())  # or Python's last flush would complain


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    if not (getattr(arguments, "cluster", False) or getattr(arguments, "coordinator", None)):
        return _run(arguments)
    try:
        status = _run(arguments)
    except Exception:
        traceback.print_exc()
        print(
            "fnrl: error: the job failed. If a process was lost, start all again to resume.", file=sys.stderr
        )
        status = 1
    if status in (1, 2) and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)  # JAX's exit handler would wait five minutes for processes that are not leaving
    return status


def _run(arguments: Namespace) -> int:
    log = logging.getLogger("fnrl")
    notes = _Notes()
    results = sys.stdout
    arguments.on_a_terminal = results.isatty()
    level = log.level
    propagate = log.propagate
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with _printing_to_stderr(), working_directory_importable():
            with lasting_imports():
                from fnrl.cli import commands
            text = getattr(commands, f"{arguments.command.replace('-', '_')}_command")(arguments)
        _print_result(text.rstrip(), results)
        return 0
    except (ConfigError, TrainingError, OSError) as error:
        if isinstance(error, FailedWithResult):
            _print_result(error.result, results)
        print(f"fnrl: error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
        log.propagate = propagate
