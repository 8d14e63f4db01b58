"""A batch of copies gives what each copy gives by itself, however loosely its env keeps the interface."""

import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import fnrl
from fnrl.core.trees import take
from fnrl.envs.host.adapters import GymnasiumEnv
from fnrl.envs.host.batches import BatchStepper

SHARED = np.zeros(2)


class Returning(gymnasium.Env):
    """Returns `make(action)` as its step, and keeps the actions that it was given."""

    def __init__(self, make, observations=None, actions=None):
        self.observation_space = observations or Box(-9, 9, (2,))
        self.action_space = actions or Box(-1, 1, (1,))
        self.make = make
        self.given = []

    def step(self, action):
        self.given.append((type(action), action.dtype, action.tolist()))
        return self.make(float(np.sum(action)))


def reusing_one_array(value):
    SHARED[:] = value
    return SHARED, value, False, False, {}


CASES = {
    "plain": (lambda x: (np.float32([x, 1]), x, False, np.False_, {}),),
    "an array that all copies overwrite": (reusing_one_array,),
    "a list and a reward in an array": (lambda x: ([x, 1], np.array([x]), 0, 0, {}),),
    "some copies end": (lambda x: (np.float32([x, 1]), 1, x > 0, x < 0, {"success": x > 0}),),
    "a Dict": (lambda x: ({"a": np.float32([x])}, x, False, False, {}), Dict({"a": Box(-9, 9, (1,))})),
    "Discrete": (lambda x: (int(x), x, False, False, {}), Discrete(3), Discrete(3)),
    "an action of shape ()": (lambda x: (np.float32([x, 1]), x, False, False, {}), None, Box(-1, 1, ())),
}


@pytest.mark.parametrize("name", CASES)
def test_a_batch_equals_its_copies(name):
    together, apart = ([GymnasiumEnv(Returning(*CASES[name]), None) for _ in range(3)] for _ in range(2))
    example = apart[0].task.example_action
    stepper = BatchStepper(together)
    for values in ([1, 0, 2], [0, 1, 0]) if name == "Discrete" else ([0.5, 0, -3], [0, 0.25, 0]):
        actions = np.array(values, example.dtype).reshape(3, *example.shape)
        batch = stepper.step(actions)
        for copy, env in enumerate(apart):
            expected = env.step(actions[copy])
            found = take(batch, copy)
            if not expected.over:  # `info` means nothing then
                found = found._replace(info=expected.info)
            chex.assert_trees_all_close(jax.tree.map(np.float64, found), jax.tree.map(np.float64, expected))
    assert [env.env.given for env in together] == [env.env.given for env in apart]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((np.float32([1]), 0.0, False, False, {}), "does not fit the space"),
        ((np.float32([1, 2]), np.ones(2), False, False, {}), "reward should be one number"),
        ((np.float32([1, 2]), 0.0, False, {}), "old Gym interface"),
    ],
)
def test_a_mistake_in_a_batch_is_named_as_in_one_copy(result, message):
    stepper = BatchStepper([GymnasiumEnv(Returning(lambda _: result), None)])
    with pytest.raises(fnrl.ConfigError, match=message):
        stepper.step(np.zeros((1, 1), np.float32))
