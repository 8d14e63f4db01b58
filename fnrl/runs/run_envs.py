"""The envs of a run. Each is built when it is first needed, and never more of them than the run uses."""

import contextlib
from collections.abc import Sequence
from functools import cached_property

from fnrl.config.schema import Config
from fnrl.envs.base import Copies
from fnrl.envs.checks.inspection import as_config_error, try_one_step
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.episodes import Episodes
from fnrl.envs.host.pool import LocalPool, WorkerPool, make_pool
from fnrl.envs.host.vector import GymnasiumVector
from fnrl.envs.host.vector_episodes import VectorEpisodes
from fnrl.envs.identity import EnvIdentity, code_digest
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.make import Env, make_env
from fnrl.errors import ConfigError
from fnrl.evaluation.envs import copies_to_evaluate
from fnrl.runs.memory import check_sizes
from fnrl.spaces.tasks import check_same_spaces

ONE_COPY = (
    "A first copy was made without an error. If the env allows only one live copy, train one seed with "
    "`env.count=1`, and set `eval.on_training_env=true` or `eval.episodes=0`."
)


class SecondCopyRefused(ConfigError):
    """One copy of the env could be made, but not another beside it."""


def _check_vector(config: Config, env: GymnasiumVector) -> None:
    if env.count != config.env.count:
        raise ConfigError(
            f"the env is a VectorEnv of {env.count} copies, so `env.count` should be {env.count}, "
            f"but is {config.env.count}"
        )
    if config.env.workers:
        raise ConfigError("the env is a VectorEnv, which steps its own copies, so `env.workers` should be 0")
    if config.evaluates_on_training_env:
        raise ConfigError("`eval.on_training_env` needs one env that fnrl resets itself, not a VectorEnv")


class RunEnvs:
    """`first` shows the spaces. Afterwards it serves evaluation, or else becomes the one training copy."""

    def __init__(self, config: Config) -> None:
        check_sizes(config)
        self.config = config
        self._open = contextlib.ExitStack()
        self._first_is_used = False

    @cached_property
    def first(self) -> Env:
        env = self._make(self.config.env)
        if isinstance(env, GymnasiumVector):
            _check_vector(self.config, env)
        return env

    @property
    def identity(self) -> EnvIdentity:
        """Of the env that training plays."""
        return EnvIdentity(code=code_digest(self.config.env))

    @property
    def evaluation_identity(self) -> EnvIdentity:
        return EnvIdentity(code=code_digest(self.config.eval_env))

    @property
    def evaluates_on_training_env(self) -> bool:
        return self.config.evaluates_on_training_env

    def settled(self, config: Config) -> Config:
        """`config`, which names the same env as `self.config`, with the changes that the env calls for."""
        return config

    @property
    def spends_steps_on_resets(self) -> bool:
        return isinstance(self.first, GymnasiumVector) and self.first.spends_steps_on_resets

    @cached_property
    def evaluation(self) -> Env | None:
        """The env that only evaluation steps, if the run needs one."""
        config = self.config
        if not config.eval.episodes or config.evaluates_on_training_env:
            return None
        if not config.eval.env:
            return self.first
        env = self._make(config.eval_env)
        check_same_spaces(self.first.task, env.task, "`eval.env`")
        return env

    @cached_property
    def evaluation_copies(self) -> PackedJaxEnv | Copies:
        assert self.evaluation is not None
        count = min(self.config.evaluation_copies, self.config.eval.episodes)
        return copies_to_evaluate(self.evaluation, count, lambda: self._make(self.config.eval_env))

    @property
    def spare(self) -> HostEnv | None:
        """A live host env that is no training copy, so that a trial of it changes nothing that is learnt."""
        if isinstance(self.first, GymnasiumVector):
            return None
        first_is_free = not self._first_is_used and not self._trains_first(self.config.seeds)
        env = self.first if first_is_free else self.evaluation
        return env if isinstance(env, HostEnv) else None

    def try_them(self) -> None:
        """One step of each env that training does not step, to name a mistake before anything compiles."""
        untrained = (
            [self.evaluation] if self._trains_first(self.config.seeds) else [self.first, self.evaluation]
        )
        with as_config_error():
            for env in dict.fromkeys(untrained):
                if env is not None:
                    try_one_step(env)

    def make_episodes(self, seeds: Sequence[int]) -> Episodes | VectorEpisodes:
        """The training copies of the runs with these seeds. Close them when done."""
        if not isinstance(self.first, GymnasiumVector):
            return Episodes(self.make_pool(len(seeds)), self.first.task, seeds, self.config.env.count)
        pool = self.make_pool(len(seeds))
        assert isinstance(pool, LocalPool)
        return VectorEpisodes([env for env in pool.envs.values() if isinstance(env, GymnasiumVector)], seeds)

    def make_pool(self, runs: int) -> LocalPool | WorkerPool:
        config = self.config
        first = self.first
        assert isinstance(first, HostEnv)
        adopts = self._trains_first(runs) and not self._first_is_used
        if config.env.workers and first is not self.evaluation:
            first.close()  # a worker may need the one live copy
        self._first_is_used |= adopts or bool(config.env.workers)
        try:
            count = runs * self._envs_per_run
            return make_pool(
                config.env, config.needs_env_state, count, config.log.info, first=first if adopts else None
            )
        except ConfigError as error:
            raise SecondCopyRefused(f"{error}\n{ONE_COPY}") from error

    def close(self) -> None:
        self._open.close()

    @property
    def _envs_per_run(self) -> int:
        return 1 if isinstance(self.first, GymnasiumVector) else self.config.env.count

    def _trains_first(self, runs: int) -> bool:
        env = self.config.env
        alone = env.on_host and not env.workers and runs * self._envs_per_run == 1
        return alone and self.first is not self.evaluation

    def _make(self, settings: EnvConfig) -> Env:
        env = make_env(settings, self.config.needs_env_state, self.config.log.info)
        return self._open.enter_context(contextlib.closing(env))
