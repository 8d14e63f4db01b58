"""The envs that a policy is scored on."""

import contextlib
from collections.abc import Callable, Iterator

from fnrl.config.schema import Config
from fnrl.envs.base import Copies
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.batches import SeparateCopies
from fnrl.envs.host.vector import GymnasiumVector
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.make import Env, make_env
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Task, check_same_spaces


def copies_to_evaluate(env: Env, count: int, make_another: Callable[[], Env]) -> PackedJaxEnv | Copies:
    """Up to `count` copies that include `env`, unless it plays many episodes at once already."""
    if isinstance(env, PackedJaxEnv | GymnasiumVector):
        return env
    envs: list[Env] = [env]
    # Further copies only save time, so an env that limits its live copies plays on those it allows.
    with contextlib.suppress(ConfigError):
        while len(envs) < count:
            envs.append(make_another())
    return SeparateCopies([each for each in envs if isinstance(each, HostEnv)], len(env.info_keys))


@contextlib.contextmanager
def evaluation_envs(config: Config, task: Task, episodes: int) -> Iterator[PackedJaxEnv | Copies]:
    """`config.env`, for scoring a stored policy that was trained on `task`."""
    with contextlib.ExitStack() as closing:

        def make() -> Env:
            made = make_env(config.env, config.needs_env_state, config.log.info)
            return closing.enter_context(contextlib.closing(made))

        env = make()
        check_same_spaces(task, env.task)
        yield copies_to_evaluate(env, min(config.evaluation_copies, episodes), make)
