"""Many copies of a host env, in this process or shared out among subprocesses."""

import contextlib
import pickle
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import jax

from fnrl.core.types import Tree, float_dtype
from fnrl.envs.config import EnvConfig
from fnrl.envs.host import HostEnv
from fnrl.envs.make import Env, make_env
from fnrl.envs.supervisor import GRACE
from fnrl.envs.worker import Worker
from fnrl.errors import ConfigError, EnvError

Request = tuple[int, tuple[object, ...]]  # a copy, and the arguments for it
_NOT_IMPORTABLE = "`env.workers` needs an env that a new process can import"


class LocalPool:
    """`first` becomes the first copy, and is closed with the pool."""

    def __init__(
        self,
        config: EnvConfig,
        with_state: bool,
        copies: Sequence[int],
        info_keys: Sequence[str] = (),
        first: Env | None = None,
    ) -> None:
        self.envs: dict[int, Env] = {} if first is None else {copies[0]: first}
        with contextlib.ExitStack() as made:
            for copy in copies[len(self.envs) :]:
                self.envs[copy] = make_env(config, with_state, info_keys)
                made.callback(_close_quietly, self.envs[copy])
            made.pop_all()

    def call(self, method: str, requests: Sequence[Request]) -> list[Tree]:
        return [getattr(self.envs[copy], method)(*arguments) for copy, arguments in requests]

    def close(self) -> None:
        """Closes every copy, also after one that raises."""
        with contextlib.ExitStack() as stack:
            for env in reversed(self.envs.values()):
                stack.callback(env.close)


def _close_quietly(env: Env) -> None:
    """An error here would hide the one that stopped the construction."""
    with contextlib.suppress(Exception):
        env.close()


class _Job(NamedTuple):
    """What one worker serves. The config stays pickled, so that the worker can report a failed import."""

    config: bytes
    with_state: bool
    copies: Sequence[int]
    info_keys: tuple[str, ...]
    x64: bool

    def make_pool(self) -> LocalPool:
        try:
            config = pickle.loads(self.config)
        except Exception as error:
            raise ConfigError(f"{_NOT_IMPORTABLE}: {error}") from None
        return LocalPool(config, self.with_state, self.copies, self.info_keys)

    def serve(self, connection: Connection) -> None:
        jax.config.update("jax_platforms", "cpu")  # the trainer's script may have chosen another
        jax.config.update("jax_enable_x64", self.x64)
        pool = None
        with contextlib.suppress(EOFError, OSError):
            while True:
                method, requests = connection.recv()
                reply: list[Tree] | Exception
                try:
                    pool = pool or self.make_pool()
                    reply = pool.call(method, requests)
                except (ConfigError, EnvError) as error:
                    reply = type(error)(str(error))
                except (Exception, SystemExit):
                    reply = EnvError(f"an env worker failed:\n{traceback.format_exc()}")
                connection.send(reply)
        if pool:
            pool.close()


class WorkerPool:
    """Worker `i` of `n` holds copies `i`, `i + n` and so on. It makes them at its first call."""

    def __init__(
        self, config: EnvConfig, with_state: bool, copies: Sequence[int], info_keys: Sequence[str] = ()
    ) -> None:
        try:
            pickled = pickle.dumps(config)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(f"{_NOT_IMPORTABLE}: {error}") from None
        count = min(config.workers, len(copies))
        x64 = float_dtype().itemsize == 8
        self.workers: list[Worker] = []
        try:
            for index in range(count):
                job = _Job(pickled, with_state, copies[index::count], tuple(info_keys), x64)
                self.workers.append(Worker(job.serve))
        except BaseException:
            self.close()
            raise

    def call(self, method: str, requests: Sequence[Request]) -> list[Tree]:
        shares: dict[int, list[Request]] = {}
        for request in requests:
            shares.setdefault(request[0] % len(self.workers), []).append(request)
        for index, share in shares.items():
            self.workers[index].send((method, share))
        replies = {index: self.workers[index].receive() for index in shares}
        errors = [reply for reply in replies.values() if isinstance(reply, Exception)]
        if errors:
            raise errors[0]
        results = {index: iter(reply) for index, reply in replies.items()}
        return [next(results[copy % len(self.workers)]) for copy, _ in requests]

    def close(self) -> None:
        """All workers wind down at once, so the wait does not grow with their number."""
        for worker in self.workers:
            worker.ask_to_stop()
        deadline = time.monotonic() + GRACE + 2
        for worker in self.workers:
            worker.wait_until(deadline)


def make_pool(
    config: EnvConfig,
    with_state: bool,
    count: int,
    info_keys: Sequence[str] = (),
    *,
    first: HostEnv | None = None,
) -> LocalPool | WorkerPool:
    """`first` is an env made with the same arguments, which a pool without workers adopts as copy 0."""
    if not config.workers:
        return LocalPool(config, with_state, range(count), info_keys, first)
    if first is not None:
        raise ValueError("a pool with workers cannot adopt an env of this process")
    return WorkerPool(config, with_state, range(count), info_keys)
