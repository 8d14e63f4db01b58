"""The script that a worker starts as. It forks at once, into the worker and its supervisor.

A worker that hangs in C cannot notice that the trainer is gone. The supervisor runs no user's code, so it
can: it ends the worker and every process that the worker started. Until the fork only the standard
library is imported, so there is no thread to copy.
"""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import select
import signal
import sys
import time
from multiprocessing import spawn
from multiprocessing.connection import Connection

GRACE = 2.0  # seconds for envs to close and for their processes to end
_POLL = 0.05  # seconds
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _outlast_stop_signals() -> None:
    """A scheduler signals every process of a job, but the trainer needs its envs in order to save.

    This uses a handler, since a program that the env starts would inherit an ignored signal.
    """

    def do_nothing(*_: object) -> None:
        pass

    def restore_handlers() -> None:
        if signal.getsignal(signal.SIGINT) is do_nothing:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if signal.getsignal(signal.SIGTERM) is do_nothing:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    def block() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    for number in _STOP_SIGNALS:
        signal.signal(number, do_nothing)
        signal.siginterrupt(number, False)  # a simulator's C code may not expect EINTR
    # A fork keeps handlers. Blocking holds back a signal that comes before the child has restored them.
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore_handlers)


def _work(descriptor: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _outlast_stop_signals()
    connection = Connection(descriptor)
    # A child that held the connection would hide the worker's death from the trainer.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=connection.close)
    try:
        preparation, pickled_job = connection.recv()
    except (EOFError, OSError):
        return
    # With this mark, as in multiprocessing's own children, a script with no guard fails to start workers.
    marks = vars(multiprocessing.current_process())
    marks["_inheriting"] = True
    spawn.prepare(preparation)
    del marks["_inheriting"]
    job = pickle.loads(pickled_job)
    with contextlib.suppress(OSError):  # the job then finds the connection closed, and returns
        connection.send(True)
    job(connection)


def _reap() -> tuple[dict[int, int], bool]:
    """The exit code of each child that has ended, and whether any is still running."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def _watch(trainer: int, worker: int, lifeline: int) -> None:
    """Returns when the worker has ended, or the trainer has closed the pool or is gone."""
    waiting = select.poll()
    waiting.register(lifeline, select.POLLIN)
    # A fork of the trainer may keep the lifeline open, so the parent's id is checked too.
    while os.getppid() == trainer and not waiting.poll(1000 * _POLL):
        code = _reap()[0].get(worker)
        if code is not None:
            with contextlib.suppress(OSError):
                os.write(lifeline, str(code).encode())
            return


def _end_descendants() -> None:
    deadline = time.monotonic() + GRACE
    while _reap()[1]:
        if time.monotonic() > deadline:
            import psutil

            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        time.sleep(_POLL / 5)


def main(trainer: int, connection: int, lifeline: int) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a simulator that detaches itself stays a descendant
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the trainer ignores it, exit codes would be lost
    worker = os.fork()
    if not worker:
        os.close(lifeline)
        _work(connection)
        return
    try:
        os.close(connection)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        _watch(trainer, worker, lifeline)
        _end_descendants()
    finally:
        # Without subreapers, as on macOS, orphans are found only by the group that this process leads.
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
