"""Many copies of a host env, in this process or shared out among subprocesses."""

import contextlib
import multiprocessing
import pickle
import signal
import traceback
from collections.abc import Sequence
from typing import Any

import jax

from fnrl.core.types import float_dtype
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from fnrl.errors import ConfigError, EnvError

Request = tuple[int, tuple[Any, ...]]  # a copy, and the arguments for it


class LocalPool:
    def __init__(self, config: EnvConfig, with_state: bool, copies: Sequence[int]) -> None:
        self.envs = {copy: make_env(config, with_state) for copy in copies}

    def call(self, method: str, requests: Sequence[Request]) -> list[Any]:
        return [getattr(self.envs[copy], method)(*arguments) for copy, arguments in requests]

    def close(self) -> None:
        for env in self.envs.values():
            env.close()


def _serve(pipe: Any, config: EnvConfig, with_state: bool, copies: Sequence[int], x64: bool) -> None:
    # The trainer decides when to stop, and needs its envs in order to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", x64)
    pool = None
    with contextlib.suppress(EOFError, OSError):
        while message := pipe.recv():
            try:
                pool = pool or LocalPool(config, with_state, copies)
                reply: Any = pool.call(*message)
            except (ConfigError, EnvError) as error:
                reply = type(error)(str(error))
            except Exception:
                reply = EnvError(f"an env worker failed:\n{traceback.format_exc()}")
            pipe.send(reply)
    if pool:
        pool.close()


class WorkerPool:
    """Workers are spawned: a fork would copy JAX's threads in whatever state they were in."""

    def __init__(self, config: EnvConfig, with_state: bool, copies: Sequence[int]) -> None:
        try:
            pickle.dumps(config)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(f"`env.workers` needs an env that a new process can import: {error}") from None
        context, count = multiprocessing.get_context("spawn"), min(config.workers, len(copies))
        self.workers: list[tuple[Any, Any]] = []
        for index in range(count):
            ours, theirs = context.Pipe()
            arguments = (theirs, config, with_state, copies[index::count], float_dtype().itemsize == 8)
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self.workers.append((process, ours))

    def call(self, method: str, requests: Sequence[Request]) -> list[Any]:
        shares: dict[int, list[Request]] = {}
        for request in requests:
            shares.setdefault(request[0] % len(self.workers), []).append(request)
        try:
            for worker, share in shares.items():
                self.workers[worker][1].send((method, share))
            replies = {}
            for worker in shares:
                replies[worker] = self.workers[worker][1].recv()
        except (EOFError, OSError):
            process = self.workers[worker][0]
            process.join(2)
            raise EnvError(
                f"an env worker died with exit code {process.exitcode}. A script that uses `env.workers` "
                'must start training under `if __name__ == "__main__":`.'
            ) from None
        for reply in replies.values():
            if isinstance(reply, Exception):
                raise reply
        results = {worker: iter(reply) for worker, reply in replies.items()}
        return [next(results[copy % len(self.workers)]) for copy, _ in requests]

    def close(self) -> None:
        for _, pipe in self.workers:
            pipe.close()
        for process, _ in self.workers:
            process.join(2)
            process.kill()


def make_pool(config: EnvConfig, with_state: bool, count: int) -> LocalPool | WorkerPool:
    return (WorkerPool if config.workers else LocalPool)(config, with_state, range(count))
