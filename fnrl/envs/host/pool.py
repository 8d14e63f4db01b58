"""Many copies of a host env, in this process or shared out among subprocesses."""

import contextlib
import pickle
import time
import traceback
from collections.abc import Mapping, Sequence
from functools import cached_property
from multiprocessing.connection import Connection
from typing import NamedTuple

import cloudpickle
import gymnasium
import jax

from fnrl.backend import host_loop
from fnrl.core.trees import take
from fnrl.core.types import Tree, float_dtype
from fnrl.envs.base import Outcome
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.batches import BatchStepper, blank_outcomes
from fnrl.envs.host.shared_outcomes import map_outcomes, nameless_file
from fnrl.envs.host.supervisor import GRACE
from fnrl.envs.host.worker import Worker
from fnrl.envs.make import Env, make_env
from fnrl.errors import ConfigError, EnvError

Request = tuple[int, tuple[object, ...]]  # a copy, and the arguments for it
_STEP_ALL = "step every copy"
_SHARE = "share the outcomes"
_NOT_IMPORTABLE = "`env.workers` needs an env that a new process can import"


class LocalPool:
    """`first` becomes the first copy, and is closed with the pool. `seeds` are for `env.seed_argument`."""

    def __init__(
        self,
        config: EnvConfig,
        with_state: bool,
        copies: Sequence[int],
        info_keys: Sequence[str] = (),
        first: Env | None = None,
        seeds: Sequence[int] = (),
    ) -> None:
        self.envs: dict[int, Env] = {} if first is None else {copies[0]: first}
        with contextlib.ExitStack() as made:
            for copy in copies[len(self.envs) :]:
                self.envs[copy] = make_env(config, with_state, info_keys, seeds[copy] if seeds else 0)
                made.callback(_close_quietly, self.envs[copy])
            made.pop_all()

    def call(self, method: str, requests: Sequence[Request]) -> list[Tree]:
        return [getattr(self.envs[copy], method)(*arguments) for copy, arguments in requests]

    def step(self, actions: Tree) -> Outcome:
        """Every copy's step, in arrays that the next call may overwrite."""
        return self._stepper.step(actions)

    def share_outcomes(self, descriptor: int, copies: int, own: slice) -> Outcome:
        """From now on `step` writes rows `own` of a batch in shared memory. Returns an example row."""
        env = self._host_envs[0]
        example = take(blank_outcomes(env.example, 1), 0)
        self._stepper = BatchStepper(self._host_envs, take(map_outcomes(descriptor, example, copies), own))
        return example

    @cached_property
    def _stepper(self) -> BatchStepper:
        return BatchStepper(self._host_envs)

    @property
    def _host_envs(self) -> list[HostEnv]:
        return [env for env in self.envs.values() if isinstance(env, HostEnv)]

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
    seeds: Sequence[int]
    spec: bytes  # how the trainer's process has the env's id registered, which a new process may not have
    x64: bool

    def make_pool(self) -> LocalPool:
        try:
            config = pickle.loads(self.config)
            if (spec := pickle.loads(self.spec)) is not None:
                gymnasium.registry[spec.id] = spec
        except Exception as error:
            raise ConfigError(f"{_NOT_IMPORTABLE}: {error}") from None
        return LocalPool(config, self.with_state, self.copies, self.info_keys, seeds=self.seeds)

    def serve(self, connection: Connection) -> None:
        jax.config.update("jax_platforms", "cpu")  # the trainer's script may have chosen another
        jax.config.update("jax_enable_x64", self.x64)
        host_loop.let_the_trainer_go_first()
        pool = None
        with contextlib.suppress(EOFError, OSError):
            while True:
                method, requests = connection.recv()
                reply: list[Tree] | Outcome | Exception | None = None
                try:
                    pool = pool or self.make_pool()
                    if method == _STEP_ALL:
                        pool.step(requests)
                    elif method == _SHARE:
                        reply = pool.share_outcomes(*requests)
                    else:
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
        self,
        config: EnvConfig,
        with_state: bool,
        copies: Sequence[int],
        info_keys: Sequence[str] = (),
        seeds: Sequence[int] = (),
    ) -> None:
        try:
            pickled = pickle.dumps(config)
            is_registered_here = config.suite == "gymnasium" and config.id
            spec = cloudpickle.dumps(gymnasium.registry.get(str(config.id)) if is_registered_here else None)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(f"{_NOT_IMPORTABLE}: {error}") from None
        count = min(config.workers, len(copies))
        x64 = float_dtype().itemsize == 8
        self.workers: list[Worker] = []
        self._copies = len(copies)
        self._shares = [slice(index, None, count) for index in range(count)]
        self._memory = nameless_file()
        try:
            for index in range(count):
                job = _Job(pickled, with_state, copies[index::count], tuple(info_keys), seeds, spec, x64)
                self.workers.append(Worker(job.serve, self._memory.fileno()))
        except BaseException:
            self.close()
            raise

    def call(self, method: str, requests: Sequence[Request]) -> list[Tree]:
        shares: dict[int, list[Request]] = {}
        for request in requests:
            shares.setdefault(request[0] % len(self.workers), []).append(request)
        replies = self._ask({index: (method, share) for index, share in shares.items()})
        results = {index: iter(reply) for index, reply in replies.items()}
        return [next(results[copy % len(self.workers)]) for copy, _ in requests]

    def step(self, actions: Tree) -> Outcome:
        """Every copy's step, in shared arrays that the next call overwrites."""
        outcomes = self._outcomes
        self._ask({index: (_STEP_ALL, take(actions, share)) for index, share in enumerate(self._shares)})
        return outcomes

    @cached_property
    def _outcomes(self) -> Outcome:
        memory = (self._memory.fileno(), self._copies)
        examples = self._ask({index: (_SHARE, (*memory, share)) for index, share in enumerate(self._shares)})
        return map_outcomes(self._memory.fileno(), examples[0], self._copies)

    def _ask(self, messages: Mapping[int, tuple[str, Tree]]) -> dict[int, Tree]:
        """Every worker's reply is taken before an error is raised, so that none is left in a pipe."""
        for index, message in messages.items():
            self.workers[index].send(message)
        replies = {index: self.workers[index].receive() for index in messages}
        errors = [reply for reply in replies.values() if isinstance(reply, Exception)]
        if errors:
            raise errors[0]
        return replies

    def close(self) -> None:
        """All workers wind down at once, so the wait does not grow with their number."""
        for worker in self.workers:
            worker.ask_to_stop()
        deadline = time.monotonic() + GRACE + 2
        for worker in self.workers:
            worker.wait_until(deadline)
        self._memory.close()
        vars(self).pop("_outcomes", None)  # the map holds a descriptor of its own


def make_pool(
    config: EnvConfig,
    with_state: bool,
    count: int,
    info_keys: Sequence[str] = (),
    *,
    first: HostEnv | None = None,
    seeds: Sequence[int] = (),
) -> LocalPool | WorkerPool:
    """`first` is an env made with the same arguments, which a pool without workers adopts as copy 0."""
    if not config.workers:
        return LocalPool(config, with_state, range(count), info_keys, first, seeds)
    if first is not None:
        raise ValueError("a pool with workers cannot adopt an env of this process")
    return WorkerPool(config, with_state, range(count), info_keys, seeds)
