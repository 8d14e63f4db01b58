"""The trainer's end of one worker process. `supervisor.py` is the other end."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing import spawn
from multiprocessing.connection import Connection

from fnrl.core.types import Tree
from fnrl.envs.host import supervisor
from fnrl.errors import EnvError

_GUARD = ' A script that uses `env.workers` must start training under `if __name__ == "__main__":`.'


class Worker:
    """Runs `job(connection)` in a new interpreter: a fork would copy JAX's threads in any state.

    The worker has a session of its own. So a signal to the trainer's process group reaches neither it nor
    its simulators, which the trainer needs in order to save. It gets the descriptor `inherited`.
    """

    def __init__(self, job: Callable[[Connection], None], inherited: int) -> None:
        # What multiprocessing gives a spawned process: the import path, the main script and so on.
        preparation = spawn.get_preparation_data("fnrl-worker")
        preparation["authkey"] = bytes(preparation["authkey"])
        self._socket, worker_end = socket.socketpair()
        self._lifeline, supervisor_end = socket.socketpair()
        with worker_end, supervisor_end:
            for end in (self._socket, worker_end, self._lifeline, supervisor_end):
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            descriptors = (worker_end.fileno(), supervisor_end.fileno())
            self.process = subprocess.Popen(
                [sys.executable, "-P", supervisor.__file__, *map(str, (os.getpid(), *descriptors))],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"JAX_PLATFORMS": "cpu"},
                pass_fds=(*descriptors, inherited),
                start_new_session=True,
            )
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._started = False
        self._awaited = False  # true from a request until its whole reply has been read
        self._death: str | None = None
        with contextlib.suppress(OSError):  # the first call reports a worker that is already dead
            self._connection.send((preparation, pickle.dumps(job)))

    def send(self, request: object) -> None:
        if self._awaited:  # the next bytes would be the reply to the abandoned request, or a piece of it
            raise EnvError(self._death or "an env worker cannot be used after a call to it was abandoned")
        self._awaited = True
        try:
            self._connection.send(request)
        except OSError:
            raise self._died() from None

    def receive(self) -> Tree:
        try:
            if not self._started:
                self._started = self._connection.recv()
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._died() from None
        self._awaited = False
        return reply

    def ask_to_stop(self) -> None:
        """Never blocks. `shutdown` works even if a fork of the trainer holds the same sockets."""
        for end in (self._socket, self._lifeline):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
        self._connection.close()

    def wait_until(self, deadline: float) -> None:
        if self.process.returncode is not None:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(deadline - time.monotonic(), 0))
        # The supervisor has done this already, unless it was itself killed or stopped.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.1)

    def _died(self) -> EnvError:
        with contextlib.suppress(EOFError, OSError):
            if not self._started and self._connection.poll():
                self._started = self._connection.recv()
        code = self._exit_code()
        if code is None:
            cause = "closed its connection"
        elif code < 0:
            cause = f"was killed by {_signal_name(-code)}"
        else:
            cause = f"died with exit code {code}"
        self._death = f"an env worker {cause}"
        if code == -signal.SIGKILL:
            self._death += ", which is also how the system ends a process when memory runs out"
        elif not self._started and code is not None and code >= 0:
            self._death += f" while starting.{_GUARD}"
        return EnvError(self._death)

    def _exit_code(self) -> int | None:
        try:
            self._lifeline.settimeout(supervisor.GRACE + 2)
            report = self._lifeline.recv(16)
        except OSError:
            return None
        if report:
            return int(report)
        self.wait_until(time.monotonic() + 1)  # the supervisor was ended, and the worker with it
        return self.process.returncode


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
