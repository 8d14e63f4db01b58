"""One start of `fnrl train` or `fnrl sweep`, watched from outside."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.strikes.hanging import ORDERS

ROOT = Path(__file__).parents[2]
LONGEST_WAIT = 600  # seconds; a start may have to compile on a busy machine
LONGEST_EXIT = 20  # seconds from a strike to the trainer's end
LONGEST_ORPHAN = 5  # seconds that a killed trainer's workers may outlive it; 2 are for their envs to close


def rows(folder: Path) -> list[dict[str, Any]]:
    """Those that have been written to their end."""
    lines = (folder / "metrics.jsonl").read_text().split("\n")[:-1]
    return [json.loads(line) for line in lines]


def logged_step(folder: Path) -> int:
    return max((row["step"] for row in rows(folder)), default=0)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Trainer:
    """`folder` is the run's, or that of a sweep's first point. Leaving the block ends what is left."""

    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        self.folder = folder
        self.orders = Path(tempfile.mkdtemp())
        self._earlier_log = self._log_identity()
        self._descendants: set[psutil.Process] = set()
        self._looked = 0.0
        self._output: list[str] = []
        # Output goes to a pipe, because a limit on the size of files would cut the message short.
        self.process = psutil.Popen(
            [sys.executable, "-m", "fnrl", *arguments],
            cwd=ROOT,
            env=os.environ | {ORDERS: str(self.orders)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._reader = threading.Thread(target=self._output.extend, args=[self.process.stdout], daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        for process in filter(_is_alive, (self.process, *self._descendants)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        if error is not None:
            error.add_note(f"The trainer printed:\n{self.output()}")
        for order in self.orders.iterdir():
            order.unlink()
        self.orders.rmdir()

    def output(self) -> str:
        """Call it after the trainer has ended."""
        self._reader.join(LONGEST_ORPHAN)
        return "".join(self._output)

    def has_ended(self) -> bool:
        if time.monotonic() - self._looked > 0.5:
            self._note_descendants()
        return self.process.poll() is not None

    def workers(self) -> list[psutil.Process]:
        """Each is the child of its supervisor."""
        return [worker for supervisor in self.process.children() for worker in supervisor.children()]

    def wait_until(self, condition: Callable[[], bool], pause: float = 0.003) -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        while not condition():
            assert not self.has_ended(), f"the run ended with {self.process.returncode} before it was struck"
            assert time.monotonic() < deadline, "the moment to strike never came"
            time.sleep(pause)

    def wait_for_step(self, step: int) -> None:
        # A start replaces the log with the rows that its checkpoint had seen.
        self.wait_until(lambda: self._log_identity() not in (None, self._earlier_log), pause=0.02)
        self.wait_until(lambda: logged_step(self.folder) >= step, pause=0.01)
        self._note_descendants()

    def freeze_when(self, condition: Callable[[], bool]) -> None:
        """Leaves the trainer stopped while `condition` holds, however briefly it would have held."""
        while True:
            self.wait_until(condition)
            self.process.suspend()
            self.wait_until(lambda: self.process.status() == psutil.STATUS_STOPPED)
            if condition():
                return
            self.process.resume()

    def expect_exit(
        self, status: int, within: float = LONGEST_EXIT, meanwhile: Callable[[], None] = lambda: None
    ) -> float:
        """Checks the status, and that no descendant is left. Returns the seconds until the exit."""
        began = time.monotonic()
        while not self.has_ended():
            assert time.monotonic() - began < within, f"the trainer was still there after {within} s"
            meanwhile()
            time.sleep(0.01)
        ended = time.monotonic()
        assert self.process.returncode == status, f"it exited with {self.process.returncode}, not {status}"
        deadline = ended + (LONGEST_ORPHAN if status == -signal.SIGKILL else 0)
        while left := list(filter(_is_alive, self._descendants)):
            assert time.monotonic() < deadline, f"the trainer left processes behind: {left}"
            time.sleep(0.01)
        return ended - began

    def _note_descendants(self) -> None:
        """Once the trainer is gone, nothing says whose they were."""
        self._looked = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            self._descendants.update(self.process.children(recursive=True))

    def _log_identity(self) -> int | None:
        log = self.folder / "metrics.jsonl"
        return log.stat().st_ino if log.exists() else None
