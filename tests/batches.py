"""Spaces and random batches that many tests share."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import fnrl

OBSERVATIONS = Box(-10, 10, (3,))
ACTIONS = Box(np.float32([-1, 0]), np.float32([3, 0.5]))
CHOICES = Discrete(4, start=-1)
# Two equal agents on either side of an unequal one, so that grouping changes their order.
TEAM_OBSERVATIONS = {"a": OBSERVATIONS, "b": Box(-10, 10, (11,)), "c": OBSERVATIONS}
TEAM_ACTIONS = {"a": Box(0, 1, (3,)), "b": Box(-2, 2, (5,)), "c": Box(0, 1, (3,))}
MIXED_ACTIONS = TEAM_ACTIONS | {"b": CHOICES}


def random_batch(generator, observations, actions, shape, dtype=np.float32, absences=False):
    """Rows with terminations, truncations and actions on their bounds. For a team, give dicts of spaces."""
    if isinstance(observations, dict):
        each = {n: random_batch(generator, observations[n], actions[n], shape, dtype) for n in observations}
        each = {n: own._replace(valid=generator.random(shape) >= 0.15 * absences) for n, own in each.items()}
        for own in each.values() if len(shape) == 2 else ():  # an agent leaves only when its episode ends
            own.truncated[:-1] |= ~own.valid[1:]
        return fnrl.Transition(*({name: own[i] for name, own in each.items()} for i in range(7)))
    if isinstance(actions, Discrete):
        action = (actions.start + generator.integers(actions.n, size=shape)).astype(np.int32)
    else:
        share = generator.uniform(-0.1, 1.1, shape + actions.shape).clip(0, 1)
        action = (actions.low + share * (actions.high - actions.low)).astype(dtype)
    observation, following = generator.normal(0.5, 1.5, (2, *shape, *observations.shape)).astype(dtype)
    terminated, truncated = generator.random((2, *shape)) < 0.12
    return fnrl.Transition(
        observation, action, generator.normal(size=shape).astype(dtype), following, terminated, truncated
    )


def batch_for(agent, observations, actions, size=8, seed=0, dtype=np.float32, **options):
    shape = (size,) if agent.window is None else (agent.window, size)
    return random_batch(np.random.default_rng(seed), observations, actions, shape, dtype, **options)
