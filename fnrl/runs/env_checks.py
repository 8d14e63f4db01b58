"""Settings that only some envs can meet."""

from fnrl.config.schema import Config
from fnrl.envs.host.batched import BatchedEnv
from fnrl.envs.make import Env
from fnrl.errors import ConfigError


def check_env_fits(config: Config, env: Env) -> None:
    if isinstance(env, BatchedEnv):
        _check_vector(config, env)
    if config.env.suite == "torch" and (config.seeds > 1 or config.train.data_parallel > 1):
        raise ConfigError(
            "a torch env serves one run on one device: `seeds` and `train.data_parallel` should be 1"
        )
    if config.env.stagger and env.time_limit is None:
        raise ConfigError(
            "`env.stagger` draws lengths up to the env's time limit, but this env declares none. "
            "Give it an attribute `max_episode_steps`."
        )


def _check_vector(config: Config, env: BatchedEnv) -> None:
    if env.count != config.env.count:
        raise ConfigError(
            f"the env is a VectorEnv of {env.count} copies, so `env.count` should be {env.count}, "
            f"but is {config.env.count}"
        )
    if config.env.workers:
        raise ConfigError("the env is a VectorEnv, which steps its own copies, so `env.workers` should be 0")
    if config.evaluates_on_training_env or config.env.stagger:
        key = "env.stagger" if config.env.stagger else "eval.on_training_env"
        raise ConfigError(f"`{key}` needs one env that fnrl resets itself, not a VectorEnv")
