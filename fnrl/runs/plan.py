"""All that follows from a config before anything compiles. Each mistake is named here."""

import contextlib
from collections.abc import Iterator, Sequence
from fractions import Fraction

import jax

from fnrl.agents.agent import Agent
from fnrl.agents.build import build_agent
from fnrl.backend.garbage import gc_paused
from fnrl.config.schema import Config, differences
from fnrl.core.trees import byte_size, named_leaves
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.errors import ConfigError, describe, require_extra
from fnrl.evaluation.evaluator import metric_names
from fnrl.runs.memory import MemoryEstimate
from fnrl.runs.run_envs import RunEnvs
from fnrl.runs.stores import Stores
from fnrl.spaces.tasks import Task
from fnrl.storage.metrics_log import check_metric_names
from fnrl.storage.policy_file import CODE, check_loadable
from fnrl.training import distributed
from fnrl.training.driver import Driver, RunSpec
from fnrl.training.host_driver import HostDriver
from fnrl.training.iteration import Iteration
from fnrl.training.scan_driver import ScanDriver
from fnrl.training.schedule import Schedule

_COUNTER_LIMIT = 2**31 - 1
_BURST_LIMIT = 2**24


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


def _check_best_by(config: Config, task: Task) -> None:
    known = metric_names(task, config.log.info)
    if config.eval.best_by not in known:
        raise ConfigError(
            f"`eval.best_by` should be one of {', '.join(known)}, but is `{config.eval.best_by}`. "
            "A key of `log.info` adds `eval_info/<key>` to them."
        )


def _user_code(config: Config) -> list[str]:
    """The keys that name a user's network, loss, optimiser or agent."""
    sections = {"agent": config.agent, "network": config.network}
    return [
        f"`{name}.{key}`" for name, section in sections.items() for key in CODE if getattr(section, key, None)
    ]


@contextlib.contextmanager
def _as_user_mistake(config: Config) -> Iterator[None]:
    """An exception while a user's network, loss or agent is first traced is a mistake in it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ConfigError) or not _user_code(config):
            raise
        raise ConfigError(f"tracing {', '.join(_user_code(config))} failed: {describe(error)}") from error


def _check_update(iteration: Iteration) -> None:
    """What the training loop needs of any agent's `update`."""
    state, metrics, _ = iteration.traced_update.out_info
    for name, metric in metrics.items():
        if getattr(metric, "shape", None) != ():
            raise ConfigError(
                f"the metric `{name}` of the agent's update should be one number, but is {metric}"
            )
    before, after = (
        {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(own).items()}
        for own in (iteration.agent_shapes, state)
    )
    for name, (first, second) in differences(before, after).items():
        raise ConfigError(
            f"`{name}` in the agent's state is {first or 'absent'} after `init`, but {second or 'absent'} "
            "after `update`. The state has to keep its arrays, with their shapes and dtypes."
        )


def _make_schedule(config: Config, agent: Agent) -> Schedule:
    copies = config.env.count
    if config.on_policy:
        rollout = (agent.window or 1) * copies
        return Schedule(copies, 0, rollout, Fraction(1, rollout))
    ratio = Fraction(config.train.updates_per_step).limit_denominator(10**6)
    random_warmup = config.train.warmup_actions == "random"
    return Schedule(
        copies, config.train.warmup, config.train.update_every, ratio, random_warmup=random_warmup
    )


class Plan:
    """It takes over `envs`, which a caller may have looked at already. Close it when done."""

    def __init__(self, config: Config, envs: RunEnvs | None = None) -> None:
        self.envs = envs or RunEnvs(config)
        try:
            _check_devices(config)
            self.config = self.envs.examine()
            self._work_out()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.envs.close()

    def _work_out(self) -> None:
        config = self.config
        if config.log.wandb:
            require_extra("`log.wandb`", "wandb", "wandb")
        check_loadable(config.agent, config.network)
        self.task = self.envs.first.task
        _check_best_by(config, self.task)
        self.agent = build_agent(self.task, config.agent, config.network)
        self.schedule = _make_schedule(config, self.agent)
        self.stores = stores = Stores(config, self.task, self.agent, self.envs.judge)
        self.iteration = Iteration(
            self.task,
            self.agent,
            stores.own(self.envs.spends_steps_on_resets),
            config.env.count,
            config.agent.numbers(),
            config.train.data_parallel,
            config.log.info,
            stores.data(self.envs.identity),
            has_user_code=config.agent.is_custom,
            env_checks_masks=config.env.on_host and bool(self.task.names),
        )
        self.iterations = self.schedule.iterations_for(config.train.steps)
        self.updates = config.train.offline_updates + self.schedule.updates_by(self.iterations)
        self._check_counters()
        self.memory = MemoryEstimate(config, self.iteration)
        with _as_user_mistake(config), gc_paused():
            self.memory.check()  # this traces the update
            check_metric_names(self.iteration.metric_names)
            _check_update(self.iteration)

    @property
    def run_bytes(self) -> int:
        """What one run's state takes."""
        return self.memory.replay_bytes + byte_size(self.iteration.agent_shapes)

    def make_driver(self, runs: Sequence[RunSpec]) -> Driver:
        if isinstance(self.envs.first, PackedJaxEnv):
            return ScanDriver(self.iteration, self.schedule, runs, self.envs.first)
        episodes = self.envs.make_episodes([run.seed for run in runs])
        try:
            return HostDriver(self.iteration, self.schedule, runs, episodes)
        except BaseException:
            episodes.close()  # workers ignore SIGTERM, so Python would wait for them at exit
            raise

    def _check_counters(self) -> None:
        schedule = self.schedule
        if max(self.iterations, self.updates) > _COUNTER_LIMIT:
            raise ConfigError(
                f"`train.steps` asks for {self.iterations:,} steps of each parallel env and {self.updates:,} "
                f"updates, but neither may pass {_COUNTER_LIMIT:,}"
            )
        if (schedule.copies + schedule.every) * schedule.ratio > _BURST_LIMIT:
            raise ConfigError(f"`train.updates_per_step` asks for more than {_BURST_LIMIT:,} updates at once")
