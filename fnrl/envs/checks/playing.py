"""Random play, which every check of an env is made from."""

import contextlib
import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fnrl.core.types import Tree
from fnrl.envs.base import Outcome
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.envs.make import Env
from fnrl.envs.random_actions import random_action
from fnrl.errors import ConfigError, EnvError


class Played(NamedTuple):
    observation: Tree
    outcome: Outcome
    info: object


@contextlib.contextmanager
def as_config_error() -> Iterator[None]:
    """An env that raises before training starts is a mistake in it, not a run that failed."""
    try:
        yield
    except EnvError as error:
        raise ConfigError(str(error)) from error


def play(env: Env | SteppedJaxEnv, seed: int, steps: int) -> Iterator[Played]:
    """The actions are the same whatever the seed. Each episode after the first takes the next seed."""
    stepped = env if isinstance(env, HostEnv | SteppedJaxEnv) else SteppedJaxEnv(env)
    generator = np.random.default_rng(0)
    observation = stepped.reset(seed)
    for step in range(1, steps + 1):
        outcome = stepped.step(random_action(env.task, generator, observation))
        info = stepped.last_info  # an env may overwrite its dict, and the arrays in it
        yield Played(
            observation,
            outcome,
            {k: copy.copy(v) if isinstance(v, np.ndarray) else v for k, v in info.items()}
            if isinstance(info, dict)
            else info,
        )
        observation = outcome.observation
        if outcome.over and step < steps:
            seed += 1
            observation, _ = stepped.next_episode(seed)
