"""The envs that a policy is scored on."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fnrl.config.schema import Config
from fnrl.envs.base import Copies
from fnrl.envs.checks.info_keys import info_examples
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.batched import BatchedEnv
from fnrl.envs.host.batches import SeparateCopies
from fnrl.envs.host.files import files_kept
from fnrl.envs.host.known_wrappers import without_videos
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.make import Env, make_env
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Task, check_same_spaces
from fnrl.storage.record import read_record, stored_config


def copies_to_evaluate(env: Env, count: int, make_another: Callable[[], Env]) -> PackedJaxEnv | Copies:
    """Up to `count` copies that include `env`, unless it plays many episodes at once already."""
    if isinstance(env, PackedJaxEnv | BatchedEnv):
        return env.for_evaluation(count) if isinstance(env, BatchedEnv) else env
    envs: list[Env] = [env]
    # Further copies only save time, so an env that limits its live copies plays on those it allows.
    with contextlib.suppress(ConfigError):
        while len(envs) < count:
            envs.append(make_another())
            envs[-1].keep(env.kept)
    return SeparateCopies([each for each in envs if isinstance(each, HostEnv)])


def beside_stored_run(folder: Path, played: EnvConfig) -> Callable[[], Any]:
    """Makes blocks in which an env leaves the files of the run's training env as they are."""
    if played.suite == "dataset":
        raise ConfigError(f"{folder} learnt from data alone. Name an env to play on, as in env.id=Hopper-v5.")
    trained, record = stored_config(folder).env, read_record(folder)
    is_trainings = (played.kwargs, played.verbatim()["wrappers"]) == (
        trained.kwargs,
        trained.verbatim()["wrappers"],
    )
    return functools.partial(files_kept, None if is_trainings or record is None else record.env_files)


@contextlib.contextmanager
def evaluation_envs(
    config: Config, task: Task, episodes: int, purpose: int, records_videos: bool
) -> Iterator[tuple[PackedJaxEnv | Copies, int]]:
    """`config.env`, for scoring a stored policy that was trained on `task`; and the most steps to play."""
    with contextlib.ExitStack() as closing:
        seeds = itertools.count(purpose << 32)

        def make() -> Env:
            made = make_env(
                config.env, config.needs_env_state, config.log.info, next(seeds), config.network.precision
            )
            if not records_videos:
                without_videos(made.env)
            return closing.enter_context(contextlib.closing(made))

        env = make()
        check_same_spaces(task, env.task)
        if config.log.info_sums:
            env.keep(info_examples(env, (), config.log.info_sums))
        copies = copies_to_evaluate(env, min(config.evaluation_copies(), episodes), make)
        yield copies, config.eval.step_cap(env.time_limit)
