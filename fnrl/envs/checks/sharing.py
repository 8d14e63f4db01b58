"""Finds out whether two copies of an env drive one simulator."""

import jax
import numpy as np

from fnrl.envs.base import Outcome, SteppedEnv, global_generators_kept
from fnrl.envs.random_actions import random_action
from fnrl.errors import ConfigError, EnvError

_STEPS = 3
# An entry that is merely random survives a round with a probability of 1/4 at most.
_ROUNDS = 8
_ROUNDS_IF_RANDOM = 16
_UNREACHED = -np.inf


def _disturb(env: SteppedEnv, step: int) -> None:
    """Leaves the env in a state that the first copy's trial does not pass through."""
    with global_generators_kept():  # sharing them is not sharing a simulator
        # A mask is known only from an observation.
        observation = env.reset(1 + step) if step != 1 or env.task.has_masks else None
        if step != 2 and env.step(random_action(env.task, np.random.default_rng(1 + step), observation)).over:
            env.reset(1)


def _shown(outcome: Outcome) -> np.ndarray:
    leaves = jax.tree.leaves((outcome.next_observation, np.sum(outcome.reward), outcome.over))
    return np.nan_to_num(np.concatenate([np.ravel(leaf) for leaf in leaves]).astype(float))


def _trial(env: SteppedEnv, other: SteppedEnv | None) -> np.ndarray:
    """`[steps, entries]` of what `env` shows from one seed, while `other` moves between its steps."""
    generator = np.random.default_rng(0)
    width = sum(leaf.size for leaf in jax.tree.leaves(env.task.example_observation))
    shown = np.full((_STEPS, width + 2), _UNREACHED)
    with global_generators_kept():
        observation = env.reset(0)
        for step in range(_STEPS):
            if other is not None:
                _disturb(other, step)
            try:
                outcome = env.step(random_action(env.task, generator, observation))
            except EnvError:  # a difference like any other, if it only happens beside `other`
                break
            shown[step] = _shown(outcome)
            observation = outcome.observation
            if outcome.over:
                break
    return shown


def share_a_simulator(first: SteppedEnv, second: SteppedEnv) -> bool:
    """Whether stepping or resetting `second` changes what `first` shows.

    The evidence is an entry of the observation or reward that is the same in every trial alone, and
    another in every trial beside `second`. So an unseeded env raises no alarm. Independent copies that
    repeat are cleared after two trials. Both envs need a reset afterwards.
    """
    order = np.random.default_rng(0)
    try:
        alone = _trial(first, None)
        suspects = _trial(first, second) != alone
        repeats = True
        for done in range(_ROUNDS_IF_RANDOM):
            if not suspects.any() or (repeats and done == _ROUNDS):
                break
            # In a fixed order, an env that alternates between two levels would look disturbed.
            for disturbed in order.permutation([False, True]):
                same = _trial(first, second if disturbed else None) == alone
                suspects &= ~same if disturbed else same
                repeats &= bool(disturbed or same.all())
    except (ConfigError, EnvError):  # training names a broken env, with the step at which it broke
        return False
    return bool(suspects.any())
