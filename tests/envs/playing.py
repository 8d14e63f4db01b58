"""Plays given actions through fnrl's side of a JAX env."""

import jax
import numpy as np

from fnrl.envs.checks.trial import try_jax_env
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from fnrl.envs.random_actions import random_action


def suite_env(suite, id, wrappers=(), info_keys=(), **kwargs):
    return make_env(EnvConfig(suite=suite, id=id, kwargs=kwargs, wrappers=wrappers), info_keys=info_keys)


def random_actions(task, steps):
    generator = np.random.default_rng(0)
    return jax.tree.map(lambda *each: np.stack(each), *(random_action(task, generator) for _ in range(steps)))


def play_through_fnrl(env, reset_key, step_keys, actions):
    """An `Outcome` of `[steps, ...]`. The env is not reset when its episode ends."""

    def play():
        start = env.reset(reset_key)[0]
        return jax.lax.scan(
            lambda state, given: env.step(given[0], state, given[1]), start, (step_keys, actions)
        )

    return jax.device_get(jax.jit(lambda: play()[1])())


def first_episode(rewards, over):
    """Its return and length."""
    assert np.any(over), "the episode did not end"
    length = int(np.argmax(over)) + 1
    return np.sum(np.asarray(rewards, float)[:length], 0), length


def try_one_step(env):
    try_jax_env(env, EnvConfig(suite="jax", id="any"))
