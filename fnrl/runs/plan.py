"""All that follows from a config before anything compiles. Each mistake is named here."""

from collections.abc import Sequence
from fractions import Fraction

import jax

from fnrl.agents.agent import Agent
from fnrl.agents.build import build_agent
from fnrl.backend.garbage import gc_paused
from fnrl.config.schema import Config
from fnrl.core.trees import byte_size
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.jax.parallel import ParallelJaxEnvs
from fnrl.errors import ConfigError, require_extra
from fnrl.evaluation.diagnostics import check_diagnostics
from fnrl.evaluation.evaluator import metric_names
from fnrl.runs.agent_checks import as_user_mistake, check_same_arrays, checked_acting
from fnrl.runs.memory import MemoryEstimate
from fnrl.runs.run_envs import RunEnvs
from fnrl.runs.stores import Stores
from fnrl.runs.threads import wants_one_thread
from fnrl.settings.user_code import resolve
from fnrl.spaces.tasks import Task
from fnrl.storage.metrics_log import check_metric_names
from fnrl.storage.policy_file import check_loadable
from fnrl.training import distributed
from fnrl.training.driver import Driver, RunSpec
from fnrl.training.host_driver import HostDriver
from fnrl.training.iteration import Iteration
from fnrl.training.scan_driver import ScanDriver
from fnrl.training.schedule import Schedule
from fnrl.training.torch_driver import TorchDriver

_COUNTER_LIMIT = 2**31 - 1
_BURST_LIMIT = 2**24


def _check_devices(config: Config) -> None:
    shards = config.train.data_parallel
    if config.env.on_host and distributed.is_multiprocess():
        raise ConfigError(
            f"a job of several processes needs a JAX env, but the {config.env.suite} suite runs in Python"
        )
    sizes = {"env.count": config.env.count} | (
        {} if config.on_policy else {"replay.batch_size": config.replay.batch_size}
    )
    for key, size in sizes.items():
        if size % shards:
            raise ConfigError(
                f"`{key}` should be a multiple of `train.data_parallel`, {shards}, but is {size}"
            )
    if distributed.is_multiprocess() and shards > 1 and shards % jax.device_count():
        raise ConfigError(
            f"`train.data_parallel` is {shards}, not a multiple of the job's {jax.device_count()} devices"
        )


def _check_best_by(config: Config, task: Task) -> None:
    known = metric_names(task, config.log.info, config.log.info_sums)
    if config.eval.best_by not in known:
        raise ConfigError(
            f"`eval.best_by` should be one of {', '.join(known)}, but is `{config.eval.best_by}`. "
            "A key of `log.info` adds `eval_info/<key>` to them."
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
        self.task = self.envs.first.task
        _check_best_by(config, self.task)
        self.agent = build_agent(self.task, config.agent, config.network)
        self.schedule = _make_schedule(config, self.agent)
        self.needs_wrapper = bool(self.agent._origin and self.agent._origin.needs_wrapper)
        check_loadable(config.agent, config.network, self.needs_wrapper)
        self.callbacks = [resolve(callback, "train.callbacks") for callback in config.train.callbacks]

        is_a_users = config.agent.is_custom or config.agent.wrapper is not None
        info = {key: self.envs.info_examples[key] for key in config.env.keep_info}
        with as_user_mistake(config, info):
            info |= checked_acting(config, self.task, self.agent) if is_a_users else {}
            self.stores = stores = Stores(config, self.task, self.agent, self.envs.judge, info)
        self.iteration = Iteration(
            self.task,
            self.agent,
            stores.own(self.envs.spends_steps_on_resets),
            config.env.count,
            config.agent.numbers(),
            config.train.data_parallel,
            config.log.info,
            stores.data(self.envs.identity),
            summed_keys=config.log.info_sums,
            has_user_code=is_a_users,
            env_checks_masks=config.env.on_host and bool(self.task.names),
            calls_python=config.env.on_host and self.envs.judge is not None,
        )
        self.iterations = self.schedule.iterations_for(config.train.steps)
        self.updates = config.train.offline_updates + self.schedule.updates_by(self.iterations)
        self._check_counters()
        self.memory = MemoryEstimate(config, self.iteration)
        with as_user_mistake(config, info), gc_paused():
            self.memory.check()
            check_metric_names(self.iteration.metric_names)
            after = self.iteration.updater.traced.out_info.state
            check_same_arrays("state", self.iteration.agent_shapes, after, "init", "update")
        check_diagnostics(
            config.log.diagnostics,
            self.agent,
            self.iteration.agent_shapes,
            self.task,
            config.network.recurrent,
        )

    @property
    def run_bytes(self) -> int:
        """What one run's state takes."""
        return self.memory.replay_bytes + byte_size(self.iteration.agent_shapes)

    def make_driver(self, runs: Sequence[RunSpec]) -> Driver:
        one_thread = wants_one_thread(self.config, self.task)
        settings = (self.iteration, self.schedule, runs, self.config.train.deterministic_kernels, one_thread)
        if isinstance(self.envs.first, PackedJaxEnv):
            envs = ParallelJaxEnvs(self.envs.first, self.config.env.count, self.config.env.stagger)
            return ScanDriver(*settings, envs)
        episodes = self.envs.make_episodes([run.seed for run in runs])
        try:
            return (TorchDriver if self.config.env.suite == "torch" else HostDriver)(*settings, episodes)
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
        every = dict(self.config.agent).get("reset_every")
        if every and self.config.on_policy and self.updates and self.updates % every == 0:
            raise ConfigError(
                f"the run's last update, number {self.updates:,}, would end with a reset, and leave an "
                "untrained policy. Change `agent.reset_every` or `train.steps`."
            )
        if (schedule.copies + schedule.every) * schedule.ratio > _BURST_LIMIT:
            raise ConfigError(f"`train.updates_per_step` asks for more than {_BURST_LIMIT:,} updates at once")
