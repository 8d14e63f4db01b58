"""Turns Ctrl-C and SIGTERM into a request, so that a run stops between two steps and saves.

An env, a callback or the terminal may never return. A watchdog thread then ends the wait: first with an
exception, and if that is swallowed or the code is stuck in C, by saving in its place and exiting.
"""

import logging
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Self

GRACE = 10.0  # seconds that a step in progress gets after a signal
PATIENCE = 5.0  # seconds for each later stage: for the exception to work, and for envs to close
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# While the main thread is inside one of these modules, the runs' state is whole and can be saved.
_WAITING_MODULES = (
    "fnrl.envs.host.adapters",
    "fnrl.envs.host.atari",
    "fnrl.envs.host.pool",
    "fnrl.envs.host.vector",
    "fnrl.runs.callbacks",
    "fnrl.runs.progress",
)
_listening: list["StopRequest"] = []


class Interrupted(BaseException):
    """Leaves an evaluation, or code that hangs. An env's `except Exception` does not catch it."""


def _is_waiting(frame: FrameType | None) -> bool:
    return frame is not None and _outermost_wait(frame) is not None


def _forget_in_a_fork() -> None:
    """A process that an env forks must die of these signals, and must not wake the trainer's watchdog."""
    while _listening:
        _listening.pop().restore_handlers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_a_fork)


class StopRequest:
    """Between `listen` and the block's end, a signal only sets `signal`. The end then raises for it."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.save: Callable[[], None] = lambda: None  # what the watchdog calls before it exits
        self._handlers: dict[int, Callable[[int, FrameType | None], object] | int] = {}
        self._overdue = False
        self._taken_over = False
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        return self

    def listen(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        # Python runs handlers only on the main thread, which may be stuck. This socket is written at once.
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._previous_bell = signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        self._handlers = {
            number: signal.signal(number, self._note) or signal.SIG_DFL for number in _STOP_SIGNALS
        }
        _listening.append(self)
        self._watchdog = threading.Thread(target=self._watch, name="fnrl-watchdog", daemon=True)
        self._watchdog.start()

    def restore_handlers(self) -> None:
        signal.set_wakeup_fd(self._previous_bell)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self in _listening:
            self._ended.set()
            self._bell.send(b"\0")
            self._watchdog.join()
            _listening.remove(self)
            self.restore_handlers()
            self._bell.close()
            self._alarm.close()
        if kind in (None, Interrupted) and self.signal is not None:
            raise (
                KeyboardInterrupt() if self.signal == signal.SIGINT else SystemExit(128 + self.signal)
            ) from None

    def made(self) -> bool:
        return self.signal is not None

    def check(self) -> None:
        if self.made():
            raise Interrupted

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._taken_over and _is_waiting(frame):
            threading.Event().wait()  # the watchdog is saving the state, and then ends the process
        if self._overdue:
            self._overdue = False
            self.signal = number
            if _is_waiting(frame):
                raise Interrupted
        elif number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = number

    def _watch(self) -> None:
        number = 0
        while number not in _STOP_SIGNALS and not self._ended.is_set():
            (number,) = self._alarm.recv(1)
        main = threading.main_thread().ident
        assert main is not None
        stuck_in = None
        wait = GRACE
        while not self._ended.wait(wait):
            wait = PATIENCE
            place = _outermost_wait(sys._current_frames()[main])
            if place is not None:
                self._overdue = True
                self._taken_over = place is stuck_in
                signal.pthread_kill(main, number)
                if self._taken_over and _outermost_wait(sys._current_frames()[main]) is place:
                    self._save_and_exit(number)
                self._taken_over = False
            stuck_in = place

    def _save_and_exit(self, number: int) -> None:
        try:
            self.save()
            threading.Timer(1, os._exit, [128 + number]).start()  # the terminal may be what hangs
            logging.getLogger("fnrl").warning("Code that could not be interrupted is still running. Exiting.")
        finally:
            os._exit(128 + number)


def _outermost_wait(frame: FrameType) -> FrameType | None:
    """The call into an env, callback or terminal that `frame` is inside. A later call is another object."""
    frames = [each for each, _ in traceback.walk_stack(frame)]
    return next(
        (each for each in reversed(frames) if each.f_globals.get("__name__") in _WAITING_MODULES), None
    )
