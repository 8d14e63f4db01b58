"""Turns Ctrl-C and SIGTERM into a request, so that a run stops between two steps and saves."""

import signal
import threading
from typing import Any, Self


class Interrupted(Exception):
    pass


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if kind is None and self.signal is not None:
            raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)

    def made(self) -> bool:
        return self.signal is not None

    def check(self) -> None:
        if self.made():
            raise Interrupted

    def _note(self, number: int, _: Any) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = number
