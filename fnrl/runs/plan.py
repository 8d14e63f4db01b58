"""All that follows from a config before anything compiles. Each mistake is named here."""

import contextlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import jax

from fnrl.agents.build import build_agent
from fnrl.config.schema import Config
from fnrl.core.trees import byte_size
from fnrl.envs.episodes import Episodes
from fnrl.envs.inspection import as_config_error, try_one_step
from fnrl.envs.jax_env import PackedJaxEnv
from fnrl.envs.make import make_env
from fnrl.envs.pool import make_pool
from fnrl.errors import ConfigError, describe
from fnrl.replay.ring import ReplayBuffer, example_transition
from fnrl.replay.rollout import Rollout
from fnrl.runs.policy import check_loadable
from fnrl.storage.metrics_log import check_metric_names
from fnrl.training import distributed
from fnrl.training.driver import Driver, RunSpec
from fnrl.training.host_driver import HostDriver
from fnrl.training.iteration import Iteration
from fnrl.training.memory_limits import host_memory_limit
from fnrl.training.scan_driver import ScanDriver
from fnrl.training.schedule import Schedule

_COUNTER_LIMIT, _BURST_LIMIT = 2**31 - 1, 2**24
_CODE = ("factory", "optimizer", "actor_loss", "critic_loss", "actor", "critic")


def in_units(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def memory_limit() -> int:
    """Of all accelerators together, or of the machines or their containers."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["bytes_limit"] * jax.device_count()
    return host_memory_limit() * jax.process_count()


def _check_devices(config: Config) -> None:
    shards = config.train.data_parallel
    if config.env.on_host and (shards > 1 or distributed.is_multiprocess()):
        what = "`train.data_parallel`" if shards > 1 else "a job of several processes"
        raise ConfigError(f"{what} needs a JAX env, but the {config.env.suite} suite steps envs in Python")
    if shards == 1:
        return
    if config.seeds > 1:
        raise ConfigError("`train.data_parallel` splits one run, so `seeds` should be 1.")
    sizes = {"env.count": config.env.count} | (
        {} if config.on_policy else {"replay.batch_size": config.replay.batch_size}
    )
    for key, size in sizes.items():
        if size % shards:
            raise ConfigError(
                f"`{key}` should be a multiple of `train.data_parallel`, {shards}, but is {size}"
            )
    if distributed.is_multiprocess() and shards % jax.device_count():
        raise ConfigError(
            f"`train.data_parallel` is {shards}, not a multiple of the job's {jax.device_count()} devices"
        )


def _own_code(config: Config) -> list[str]:
    sections = {"agent": config.agent, "network": config.network}
    return [f"`{name}.{key}`" for name, own in sections.items() for key in _CODE if getattr(own, key, None)]


@contextlib.contextmanager
def _as_own_mistake(config: Config) -> Iterator[None]:
    """An exception while a user's network, loss or agent is first traced is a mistake in it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ConfigError) or not _own_code(config):
            raise
        raise ConfigError(f"tracing {', '.join(_own_code(config))} failed: {describe(error)}") from error


class Plan:
    def __init__(self, config: Config) -> None:
        self.config, copies, shards = config, config.env.count, config.train.data_parallel
        _check_devices(config)
        check_loadable(config)
        self.env = make_env(config.env, config.needs_env_state)  # evaluation's own
        self.task = self.env.task
        self.agent = build_agent(self.task, config.agent, config.network)
        example, window = example_transition(self.task), self.agent.window or 1
        buffer: Any
        if config.on_policy:
            buffer = Rollout(example, window, copies)
            self.schedule = Schedule(copies, 0, window * copies, Fraction(1, window * copies))
        else:
            if config.replay.capacity < copies * window:
                raise ConfigError(
                    f"`replay.capacity` should be at least {copies * window:,}, to hold {window} steps "
                    f"of each of {copies} env copies, but is {config.replay.capacity:,}"
                )
            buffer = ReplayBuffer(example, config.replay.capacity // copies, copies, shards)
            ratio = Fraction(config.train.updates_per_step).limit_denominator(10**6)
            self.schedule = Schedule(copies, config.train.warmup, config.train.update_every, ratio)
        self.iteration = Iteration(
            self.task, self.agent, buffer, copies, config.replay.batch_size, config.agent.numbers(), shards
        )
        self.iterations = self.schedule.iterations_for(config.train.steps)
        self.updates = self.schedule.updates_by(self.iterations)
        self.replay_bytes = byte_size(jax.eval_shape(buffer.init).rows)
        with _as_own_mistake(config):
            self._check_limits()
            if _own_code(config):
                check_metric_names(self.iteration.metric_names)  # this traces the update
        with as_config_error():
            try_one_step(self.env)

    @property
    def run_bytes(self) -> int:
        """What one run's state takes."""
        return self.replay_bytes + byte_size(self.iteration.agent_shapes)

    def make_driver(self, members: Sequence[RunSpec]) -> Driver:
        if isinstance(self.env, PackedJaxEnv):
            return ScanDriver(self.iteration, self.schedule, members, self.env)
        env = self.config.env
        pool = make_pool(env, self.config.needs_env_state, len(members) * env.count)
        episodes = Episodes(pool, self.task, [member.seed for member in members], env.count)
        try:
            return HostDriver(self.iteration, self.schedule, members, episodes)
        except BaseException:
            pool.close()  # workers ignore SIGTERM, so Python would wait for them at exit
            raise

    def _check_limits(self) -> None:
        config, schedule = self.config, self.schedule
        if max(self.iterations, self.updates) > _COUNTER_LIMIT:
            raise ConfigError(
                f"`train.steps` asks for {self.iterations:,} steps of each env copy and {self.updates:,} "
                f"updates, but neither may pass {_COUNTER_LIMIT:,}"
            )
        if (schedule.copies + schedule.every) * schedule.ratio > _BURST_LIMIT:
            raise ConfigError(f"`train.updates_per_step` asks for more than {_BURST_LIMIT:,} updates at once")
        for needed in (lambda: self.replay_bytes, lambda: self.run_bytes):  # the second traces the networks
            if needed() * config.seeds > memory_limit():
                key = "agent.rollout_length" if config.on_policy else "replay.capacity"
                raise ConfigError(
                    f"{config.seeds} run(s) need {in_units(needed() * config.seeds)}, of which replay takes "
                    f"{in_units(self.replay_bytes * config.seeds)}, but there is {in_units(memory_limit())}. "
                    f"Lower `{key}`, `seeds` or `network.hidden`."
                )
