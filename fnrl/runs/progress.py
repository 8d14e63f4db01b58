"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

import contextlib
import datetime
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 5.0


def say_compiling() -> None:
    with contextlib.suppress(OSError):
        print("compiling ...", file=sys.stderr, flush=True)


class Progress:
    def __init__(self, first: int, total: int, shown: bool, unit: str = "step") -> None:
        self._unit = unit
        self._first = first
        self._total = total
        self._shown = shown
        self._began = self._last_line = time.perf_counter()
        self._bar: rich.progress.Progress | None = None
        if shown and sys.stderr.isatty():
            from rich import console, progress

            columns = (
                progress.BarColumn(bar_width=None),
                progress.TextColumn("{task.description}", markup=False),
            )
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), auto_refresh=False)
            self._task = self._bar.add_task("", total=total, completed=first)
            self._bar.start()

    def show(self, step: int, episode_return: float | None, evaluations: Sequence[float] = ()) -> None:
        now = time.perf_counter()
        speed = (step - self._first) / (now - self._began)
        left = datetime.timedelta(seconds=round((self._total - step) / speed)) if speed else "?"
        score = "-" if episode_return is None else f"{episode_return:,.2f}"
        if evaluations:
            score += f"  eval {sum(evaluations) / len(evaluations):,.2f}"
        rate = f"{speed:,.0f} {self._unit}s/s"
        text = f"{self._unit} {step:,}/{self._total:,}  return {score}  {rate}  {left} left"
        if self._bar is not None:
            self._bar.update(self._task, completed=step, description=text, refresh=True)
        elif self._shown and (now - self._last_line > _SECONDS_BETWEEN_LINES or step == self._total):
            with contextlib.suppress(OSError):  # a closed pipe must not end a run
                print(text, file=sys.stderr, flush=True)
            self._last_line = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
