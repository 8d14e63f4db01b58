"""The envs of a run: a copy for the trial, which then serves hindsight, evaluation's, and training's."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import gymnasium

from fnrl.config.schema import Config
from fnrl.core.types import Tree
from fnrl.envs.base import TRAINING, Copies, episode_seed, global_generators_kept
from fnrl.envs.checks.goals import goal_judge
from fnrl.envs.checks.info_keys import info_examples
from fnrl.envs.checks.playing import as_config_error
from fnrl.envs.checks.sharing import share_a_simulator
from fnrl.envs.checks.trial import AS_IT_IS, Findings, try_host_env, try_jax_env
from fnrl.envs.config import EnvConfig
from fnrl.envs.goals import GoalJudge
from fnrl.envs.host.adapters import GymnasiumEnv, HostEnv
from fnrl.envs.host.batched import BatchedEnv
from fnrl.envs.host.episodes import Episodes
from fnrl.envs.host.files import files_kept
from fnrl.envs.host.known_wrappers import without_videos
from fnrl.envs.host.pool import make_pool
from fnrl.envs.host.vector_episodes import VectorEpisodes
from fnrl.envs.identity import EnvIdentity, code_digest
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.layers import layers_of
from fnrl.envs.make import Env, make_env
from fnrl.errors import ConfigError
from fnrl.evaluation.envs import copies_to_evaluate
from fnrl.runs.env_checks import check_env_fits
from fnrl.runs.memory import check_sizes
from fnrl.runs.stores import check_replay_parts
from fnrl.spaces.tasks import check_same_spaces

log = logging.getLogger("fnrl")
_SHARED = "copies of this env drive one simulator: stepping one moves the other."
_WAYS_OUT = (
    "Give each copy a process of its own, with as many `env.workers` as copies in all seeds. Or train one "
    "seed with `env.count=1` and no `eval.env`, and evaluation then uses the training copy."
)


class SecondCopyRefused(ConfigError):
    """One copy of the env could be made, but not another beside it."""


class RunEnvs:
    """`first` shows the spaces, and `examine` plays it. Only an env with one live copy also trains on it.

    With `several_runs`, more runs than the config's seeds may come to train together.
    """

    def __init__(self, config: Config, several_runs: bool = False) -> None:
        check_sizes(config)
        self.config = config
        self.changes: dict[str, Any] = {}  # the settings that the trial calls for
        self.files: set[str] = set()  # those that a training copy writes
        self.has_one_copy = config.eval.on_training_env and config.env.on_host
        self.has_one_copy |= config.env.suite == "torch" and not config.eval.episodes
        self._several_runs = several_runs
        self._folders = 1  # that train together here
        self._trains_alone = False
        self._second: HostEnv | None = None  # it was shown to be independent, and has hardly been played
        self._open = contextlib.ExitStack()
        self._findings = Findings()
        self._evaluation_findings = Findings()
        self.info_examples: dict[str, Tree] = {}  # of `env.keep_info` and `log.info_sums`

    @cached_property
    def first(self) -> Env:
        env = self._make(self.config.env, trains=self.has_one_copy and not self.config.env.workers)
        check_env_fits(self.config, env)
        return env

    def examine(self) -> Config:
        """Plays the trial, and returns the config with what that calls for. Call it once."""
        first = self.first
        check_replay_parts(self.config, first.task)
        with as_config_error(), global_generators_kept():
            if not self.has_one_copy:
                self._findings = self._try(first, self.config.env)
                self._examine_pair()
            if self.config.eval.env and self.evaluation is not None:
                self._evaluation_findings = self._try(self.evaluation, self.config.eval_env)
            for name, env in self.named.items():
                self._examine_named(env, self.config.named_eval_envs[name])
            self._find_info_keys()
        if self._findings.needs_seed_argument:
            self._change(
                "env.seed_argument", "The env ignores the seed of `reset`, so each copy gets a `seed`"
            )
        if isinstance(first, HostEnv) and first.has_lost_normalizer:
            if self.config.agent.is_custom:
                raise ConfigError(
                    "the statistics of `NormalizeObservation` would reach neither evaluation nor the saved "
                    f"policy. Remove the wrapper, and normalise in your agent. {AS_IT_IS}"
                )
            why = "The agent does the work of `NormalizeObservation`, and its policy takes raw observations"
            self._change("agent.normalize_observations", why)
        return self.config

    @property
    def identity(self) -> EnvIdentity:
        """Of the env that training plays."""
        trace, limit = self._findings.trace, self.first.time_limit
        return EnvIdentity(code=code_digest(self.config.env), trace=trace, time_limit=limit)

    @property
    def evaluation_identity(self) -> EnvIdentity:
        if not self.config.eval.env or self.evaluation is None:
            return self.identity
        trace, limit = self._evaluation_findings.trace, self.evaluation.time_limit
        return EnvIdentity(code=code_digest(self.config.eval_env), trace=trace, time_limit=limit)

    @property
    def spends_steps_on_resets(self) -> bool:
        return isinstance(self.first, BatchedEnv) and self.first.spends_steps_on_resets

    @cached_property
    def evaluation(self) -> Env | None:
        """The env that only evaluation steps, if the run needs one."""
        config = self.config
        if not config.eval.episodes or config.evaluates_on_training_env:
            return None
        if not config.eval.env:
            return self._second or self.first
        env = self._make(config.eval_env)
        check_same_spaces(self.first.task, env.task, "`eval.env`")
        return env

    @cached_property
    def evaluation_copies(self) -> PackedJaxEnv | Copies:
        assert self.evaluation is not None
        count = min(self.config.evaluation_copies(self._folders), self.config.eval.episodes)
        seeds = iter(range(1, count))
        return copies_to_evaluate(
            self.evaluation, count, lambda: self._make(self.config.eval_env, seed=next(seeds))
        )

    @cached_property
    def named(self) -> dict[str, Env]:
        """Those of `eval.envs`."""
        return {name: self._make(settings) for name, settings in self.config.named_eval_envs.items()}

    def _examine_named(self, env: Env, settings: EnvConfig) -> None:
        check_same_spaces(self.first.task, env.task, "an env of `eval.envs`")
        self._try(env, settings)
        first = self.first
        is_separate = [
            isinstance(each, HostEnv) and not isinstance(each, BatchedEnv) for each in (first, env)
        ]
        with self.beside_training(settings):
            if (
                all(is_separate)
                and settings.trial
                and share_a_simulator(cast(HostEnv, first), cast(HostEnv, env))
            ):
                raise ConfigError(f"{_SHARED} So `eval.envs` has to be empty.")

    def _find_info_keys(self) -> None:
        kept, summed = self.config.env.keep_info, self.config.log.info_sums
        if kept or summed:
            with self.beside_training():
                self.info_examples = info_examples(self.first, kept, summed)
            self.first.keep(self.info_examples)
        for env in [self.evaluation, *self.named.values()] if summed else ():
            if env is not None and env is not self.first:
                with self.beside_training():
                    env.keep(info_examples(env, (), summed))

    @cached_property
    def judge(self) -> GoalJudge | None:
        """For hindsight."""
        settings = self.config.replay
        if settings.hindsight == "none":
            return None
        one_copy = None
        with as_config_error(), global_generators_kept(), self.beside_training():
            innermost = list(layers_of(self.first.env))[-1]
            if isinstance(innermost, gymnasium.vector.AsyncVectorEnv):
                one_copy = GymnasiumEnv(innermost.env_fns[0](), self.config.env.action_bounds)
                self._open.callback(one_copy.close)
            judge = goal_judge(self.first, settings.success_reward, self.config.env.trial, one_copy)
        self.first.keep(judge.info.kept)
        return judge

    @contextlib.contextmanager
    def beside_training(self, settings: EnvConfig | None = None) -> Iterator[None]:
        """For a copy that does not train. One with other `settings` keeps the files that are its own."""
        if self.has_one_copy or not self.config.env.on_host:
            yield
        elif settings is None or not self.config.eval.env or settings is self.config.env:
            with files_kept() as written:
                yield
            self.files |= written
        else:
            with files_kept(only=self.files):
                yield

    def make_episodes(self, seeds: Sequence[int]) -> Episodes | VectorEpisodes:
        """The training copies of the runs with these seeds. Close them when done."""
        config, first = self.config, self.first
        self._folders = max(len(seeds) // config.seeds, 1)
        assert isinstance(first, HostEnv)
        adopts = self.has_one_copy and not config.env.workers
        if not adopts and first is not self.evaluation and self.judge is None:
            self._close_copy(first)  # the env may allow only one live copy
        copies = 1 if isinstance(first, BatchedEnv) else config.env.count
        own_seeds = [episode_seed(seed, TRAINING, copy, 0) for seed in seeds for copy in range(copies)]
        try:
            pool: Any = make_pool(
                config.env,
                config.needs_env_state,
                len(own_seeds),
                config.log.info,
                first=first if adopts else None,
                seeds=own_seeds,
            )
        except ConfigError as error:
            raise SecondCopyRefused(
                f"{error}\nAn earlier copy was made without an error. {_WAYS_OUT}"
            ) from error
        try:
            if first.kept:
                pool.call("keep", [(copy, (first.kept,)) for copy in range(len(own_seeds))])
        except BaseException:
            pool.close()
            raise
        if isinstance(first, BatchedEnv):
            return VectorEpisodes(list(pool.envs.values()), seeds)
        return Episodes(
            pool, first, seeds, config.env.count, first.time_limit if config.env.stagger else None
        )

    def close(self) -> None:
        self._open.close()

    def _try(self, env: Env, settings: EnvConfig) -> Findings:
        if isinstance(env, PackedJaxEnv):
            return try_jax_env(env, settings)

        def new_copy(changes: dict[str, object], seed: int) -> Any:
            return contextlib.closing(
                make_env(settings.model_copy(update=changes), self.config.needs_env_state, seed=seed)
            )

        with self.beside_training(settings):
            return try_host_env(env, settings, new_copy)

    def _examine_pair(self) -> None:
        """If two copies would live in one process, whether they can."""
        config, first = self.config, self.first
        if not isinstance(first, HostEnv) or isinstance(first, BatchedEnv) or not config.env.trial:
            return
        copies = config.seeds * config.env.count
        several_train = copies > max(config.env.workers, 1)
        if config.eval.env and not config.env.workers and isinstance(other := self.evaluation, HostEnv):
            with self.beside_training(config.eval_env):
                if not isinstance(other, BatchedEnv) and share_a_simulator(first, other):
                    raise ConfigError(f"{_SHARED}\n{_WAYS_OUT}")
        evaluates_on_it = config.eval.episodes > 0 and not config.eval.env
        one_beside = (evaluates_on_it or config.replay.hindsight != "none") and not config.env.workers
        if not (several_train or one_beside or self._several_runs):
            return
        with self.beside_training():
            conflict, is_same_object = self._conflict(first, config.env)
        if conflict is None:
            return
        if several_train:
            raise ConfigError(f"{conflict}\n{_WAYS_OUT}")
        if config.env.workers:  # a sweep's other points would join these copies in their workers
            self._trains_alone = True
            return
        if is_same_object:
            self._open.pop_all()
        else:
            self._close_copy(first)
        del self.first  # its files have lost their names, so training gets a new copy
        self.has_one_copy = True
        if evaluates_on_it:
            self._change(
                "eval.on_training_env", "The env can have only one live copy, so evaluation borrows it"
            )

    @property
    def trains_alone(self) -> bool:
        """Whether no other run's copies may join this one's."""
        return self.has_one_copy or self._trains_alone or self.config.env.suite == "torch"

    def _conflict(self, first: HostEnv, settings: EnvConfig) -> tuple[str | None, bool]:
        """Why a second copy cannot live beside the first, and whether the factory gave the same one again."""
        try:
            second = make_env(settings, self.config.needs_env_state, self.config.log.info)
        except ConfigError as error:
            return f"{error}\nA first copy was made without an error.", False
        assert isinstance(second, HostEnv)
        without_videos(second.env)
        if list(layers_of(second.env))[-1] is list(layers_of(first.env))[-1]:
            return _SHARED, True
        self._open.callback(self._close_copy, second, settings)
        shares = share_a_simulator(first, second)
        if shares or self.config.eval.env or not self.config.eval.episodes:
            second.close()
        else:
            self._second = second
        return _SHARED if shares else None, False

    def _change(self, key: str, why: str) -> None:
        if not self.config.flat()[key]:
            log.info("%s: `%s` is true.", why, key)
        self.changes[key] = True
        self.config = self.config.with_values({key: True})

    def _make(self, settings: EnvConfig, trains: bool = False, seed: int = 0) -> Env:
        with self.beside_training(settings):
            env = make_env(
                settings,
                self.config.needs_env_state,
                self.config.log.info,
                seed,
                self.config.network.precision,
            )
        if not trains and settings.wrappers == self.config.env.wrappers:
            without_videos(env.env)
        self._open.callback(self._close_copy, env, settings)
        return env

    def _close_copy(self, env: Env, settings: EnvConfig | None = None) -> None:
        with self.beside_training(settings):  # a wrapper may write its file as it closes
            env.close()
