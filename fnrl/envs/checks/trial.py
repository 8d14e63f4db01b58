"""The trial of an env before training: a few steps from one seed, twice, and more only if the two differ."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.checks.playing import Played, play
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.adapters import GymnasiumEnv, HostEnv
from fnrl.envs.host.atari import Atari
from fnrl.envs.host.known_wrappers import without_normalizer
from fnrl.envs.host.own_rewards import Tap, inner_copies
from fnrl.envs.host.torch_vector import TorchVector
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.layers import layers_of
from fnrl.errors import ConfigError, EnvError, describe

STEPS = 4
_STARTS = 8
AS_IT_IS = "To train on the env as it is, set `env.trial=false`."

# `(changes to the env's settings, seed)`: a new copy, which is closed when the block ends.
NewCopy = Callable[[dict[str, object], int], contextlib.AbstractContextManager[HostEnv]]


class Findings(NamedTuple):
    trace: list[float] | None = None  # `EnvIdentity.trace`
    needs_seed_argument: bool = False


class _Play(NamedTuple):
    observations: np.ndarray  # `[steps, entries]`, before and after each step
    rewards: np.ndarray  # the env's own
    beneath: list[Tree]  # the observations beneath all wrappers

    @property
    def trace(self) -> list[float] | None:
        sums = [*self.observations.sum(1), *self.rewards]
        return [float(f"{value:.6g}") for value in sums] if np.isfinite(sums).all() else None


def _numbers(tree: Tree) -> np.ndarray:
    return np.concatenate([np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def _until_it_breaks(steps: Iterator[Played]) -> list[Played]:
    """An error after the first step is left to training, which names its step and saves the run."""
    played = [next(steps)]
    with contextlib.suppress(EnvError):
        played.extend(steps)
    return played


def _play(env: HostEnv | PackedJaxEnv, seed: int, steps: int = STEPS) -> _Play:
    beneath: list[Tree] = []
    with contextlib.ExitStack() as untapping:
        for wrapped in (inner_copies(env.env) or [env.env]) if isinstance(env, HostEnv) else ():
            tap = Tap(wrapped, env.task.names)
            tap.observations = beneath
            untapping.callback(tap.remove)
        played = _until_it_breaks(play(env, seed, steps))
    seen = [(step.observation, step.outcome.next_observation) for step in played]
    if getattr(env.task, "frame_stack", 1) > 1:  # a dataset of single frames comes from the same env
        seen = take(seen, -1)
    observations = np.array(list(map(_numbers, seen)))
    return _Play(
        observations, np.array([np.sum(step.outcome.scored_reward) for step in played], float), beneath
    )


def try_jax_env(env: PackedJaxEnv, config: EnvConfig) -> Findings:
    """Its state lives in its arguments, so tracing shows its mistakes. Only a factory's needs an identity."""

    def once(action: Tree) -> Tree:
        key = jax.random.key(0)
        return env.step(key, env.reset(key)[0], action)

    try:
        jax.eval_shape(once, env.task.example_action)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"the JAX env cannot be traced: {describe(error)}") from error
    return Findings(_play(env, 0).trace if config.factory and config.trial else None)


def try_host_env(env: HostEnv, config: EnvConfig, new_copy: NewCopy) -> Findings:
    """`env` has not been played yet. Refuses what would give wrong results, unless a setting can fix it."""
    if isinstance(env, TorchVector | Atari):  # no wrapper of a user's can mislead fnrl there
        list(play(env, 0, STEPS))
        return Findings()
    if not config.trial:
        _play(env, 0, 1)
        return Findings()
    if isinstance(innermost := list(layers_of(env.env))[-1], gymnasium.vector.AsyncVectorEnv):
        _check_inner_wrappers(innermost, config)
    first = _play(env, 0)
    with contextlib.suppress(EnvError):  # see `_until_it_breaks`
        return _findings(env, first, _play(env, 0), config, new_copy)
    return Findings()


def _findings(env: HostEnv, first: _Play, second: _Play, config: EnvConfig, new_copy: NewCopy) -> Findings:
    if _same(first.observations, second.observations):
        return Findings(first.trace if _same(first.rewards, second.rewards) else None)
    if data_equivalence(first.beneath, second.beneath, exact=True):
        _check_statistics(env, first, new_copy)
    elif not config.seed_argument and _copies_repeat_each_other(first, second, new_copy):
        _check_seed_argument(new_copy)
        return Findings(needs_seed_argument=True)
    return Findings()


def _check_statistics(env: HostEnv, first: _Play, new_copy: NewCopy) -> None:
    """The env repeats, and its wrappers do not. Noise differs in a new copy, but statistics start anew."""
    with contextlib.suppress(ConfigError), new_copy({}, 0) as fresh:
        if not _same(_play(fresh, 0).observations, first.observations):
            return
    _refuse_statistics(inner_copies(env.env)[0] if inner_copies(env.env) else env.env)


def _refuse_statistics(wrapped: object) -> None:
    names = ", ".join(f"`{type(layer).__name__}`" for layer in list(layers_of(wrapped))[:-1])
    raise ConfigError(
        f"one of the wrappers {names} changes observations by what it saw in earlier episodes. Evaluation "
        "and the saved policy would lack those statistics. Remove it, with any clipping after it, and set "
        f"`agent.normalize_observations=true`. {AS_IT_IS}"
    )


def _check_inner_wrappers(env: gymnasium.vector.AsyncVectorEnv, config: EnvConfig) -> None:
    """Its copies live in other processes, where nothing can be read from beneath their wrappers."""
    with contextlib.closing(GymnasiumEnv(env.env_fns[0](), config.action_bounds)) as probe:
        probe.score_beneath(probe.env)
        first, second = _play(probe, 0), _play(probe, 0)
        if without_normalizer(probe.env) or (
            data_equivalence(first.beneath, second.beneath, exact=True)
            and not _same(first.observations, second.observations)
        ):
            _refuse_statistics(probe.env)
        outcomes = [step.outcome for step in play(probe, 0, STEPS)]
        changes_rewards = any(isinstance(layer, gymnasium.RewardWrapper) for layer in layers_of(probe.env))
    if config.score == "own" and (
        changes_rewards or any(own.scored_reward != own.reward for own in outcomes)
    ):
        raise ConfigError(
            "a wrapper inside the AsyncVectorEnv changes rewards, so the env's own returns are unknown. "
            "Give a single env with `env.count` and `env.workers`, or set `env.score=wrapped`."
        )


def _copies_repeat_each_other(first: _Play, second: _Play, new_copy: NewCopy) -> bool:
    """Whether the env draws its episodes from a generator that it seeds itself, the same in every copy."""
    with contextlib.suppress(ConfigError), new_copy({}, 0) as fresh:
        for seed, earlier in enumerate((first, second), 1):
            if not _same(_play(fresh, 100 * seed).observations, earlier.observations):
                return False
        starts = np.array([_play(fresh, seed, 1).observations[0] for seed in range(_STARTS)])
        # An env that counts its episodes, or takes turns among a few levels, draws nothing.
        counts = np.allclose(np.diff(starts, 2, 0), 0, atol=1e-5 * np.abs(starts).max(), equal_nan=True)
        return not counts and not any(
            _same(starts[period:], starts[:-period]) for period in range(1, _STARTS // 2 + 1)
        )
    return False


def _check_seed_argument(new_copy: NewCopy) -> None:
    with contextlib.suppress(ConfigError):
        plays = []
        for seed in (1, 2):
            with new_copy({"seed_argument": True}, seed) as seeded:
                plays.append(_play(seeded, 0).observations)
        if not _same(*plays):
            return
    raise ConfigError(
        "this env ignores the seed of `reset`, and each new copy plays the same episodes. Evaluation would "
        "repeat training's, and so would every seed of the run. Draw from `self.np_random` after "
        f"`super().reset(seed=seed)`, or let its factory take a `seed`. {AS_IT_IS}"
    )
