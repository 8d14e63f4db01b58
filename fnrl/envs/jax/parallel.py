"""Parallel envs in JAX. Each starts a new episode as soon as its last is over."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from fnrl.core.trees import select
from fnrl.core.types import Array, Key, Tree
from fnrl.envs.base import Outcome, cut_short
from fnrl.envs.jax.adapter import PackedJaxEnv

_STEPS_LEFT = "steps_left"  # in the state, with `stagger`: of the first episode, and 0 in every later one
Restart = Callable[[Tree, Key], Tree]


@jax.custom_batching.custom_vmap
def _any_in_any_run(flags: Array) -> Array:
    """A `cond` with a predicate for each seed would run both branches, on a copy of the env's constants for
    each. Warp's physics refuses those copies.
    """
    return flags.any()


_any_in_any_run.def_vmap(lambda size, is_batched, flags: (_any_in_any_run(flags), False))


@dataclass(frozen=True, eq=False)
class ParallelJaxEnvs:
    """With `stagger`, each first episode is cut short at a uniform draw from 1 to the env's time limit."""

    env: PackedJaxEnv
    count: int
    stagger: bool = False

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        keys = jax.random.split(key, self.count + 1)
        states, observation = jax.vmap(self.env.reset)(keys[:-1])
        if self.stagger:
            assert self.env.time_limit is not None
            states[_STEPS_LEFT] = 1 + jax.random.randint(
                keys[-1], (self.count,), 0, self.env.time_limit, jnp.int32
            )
        return states, observation

    def step(
        self,
        key: Key,
        states: Tree,
        actions: Tree,
        on_each_device: Callable[[Restart], Restart] = lambda f: f,
    ) -> tuple[Tree, Outcome]:
        """`on_each_device` lets a device start its own episodes, without asking the others about theirs."""
        keys = jax.random.split(key, self.count + 1)
        steps_left = states.get(_STEPS_LEFT)
        states, outcome = jax.vmap(self.env.step)(keys[1:], states, actions)
        if self.stagger:
            outcome = cut_short(outcome, steps_left == 1)
        envs = (jnp.arange(self.count), outcome.over, (states, outcome.observation))
        states, observation = on_each_device(self._restart)(envs, keys[0])
        if self.stagger:
            states[_STEPS_LEFT] = jnp.where(outcome.over, 0, jnp.maximum(steps_left - 1, 0))
        return states, outcome._replace(observation=observation)

    def _restart(self, envs: tuple[Array, Array, Tree], key: Key) -> Tree:
        numbers, over, going_on = envs

        def restarted() -> Tree:
            starts = jax.vmap(lambda number: self.env.reset(jax.random.fold_in(key, number)))(numbers)
            return select(over, starts, going_on)

        return jax.lax.cond(_any_in_any_run(over), restarted, lambda: going_on)
