import chex
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import fnrl
from fnrl.core.trees import take
from tests.batches import TEAM_ACTIONS, TEAM_OBSERVATIONS, batch_for

SCALAR = Box(0, 99, ())


def filled(rows, capacity=8, env_count=None):
    buffer = fnrl.replay_buffer(SCALAR, SCALAR, capacity, env_count=env_count)
    state, add = buffer.init(), jax.jit(buffer.add)
    for row in range(rows):
        value = np.float32(row if env_count is None else row + 100 * np.arange(env_count))
        state = add(state, fnrl.Transition(value, value, value, value + 1, value < 0, value < 0))
    return buffer, state


@pytest.mark.parametrize(("rows", "starts"), [(6, {0, 1, 2}), (8, {0, 1, 2, 3, 4}), (11, {3, 4, 5, 6, 7})])
def test_no_window_crosses_the_write_head_or_unwritten_rows(rows, starts):
    buffer, state = filled(rows)
    window = buffer.sample(state, jax.random.key(0), 200, 4)
    assert set(window.reward[0].tolist()) == starts
    assert (np.diff(window.reward, axis=0) == 1).all()
    assert window.valid.all()


def test_rows_beyond_a_short_ring_are_marked():
    buffer, state = filled(2)
    assert buffer.sample(state, jax.random.key(0), 3, 4).valid.T.tolist() == [[True, True, False, False]] * 3


def test_every_row_of_every_copy_is_equally_likely():
    buffer, state = filled(7, capacity=10, env_count=2)
    values, counts = np.unique(buffer.sample(state, jax.random.key(0), 20_000).reward, return_counts=True)
    assert values.tolist() == [2, 3, 4, 5, 6, 102, 103, 104, 105, 106]
    assert abs(counts - 2000).max() < 200


def test_a_wrong_shape_is_refused():
    buffer, state = filled(0)
    with pytest.raises(fnrl.ConfigError, match="shape"):
        buffer.add(state, fnrl.Transition(np.zeros(2), 0, 0, 0, False, False))


def test_a_teams_samples_go_straight_into_its_update():
    agent = fnrl.maddpg(TEAM_OBSERVATIONS, TEAM_ACTIONS, hidden=[4], n_step=2)
    buffer = fnrl.replay_buffer(TEAM_OBSERVATIONS, TEAM_ACTIONS, 2)
    # Replay holds one window, so every sample is known: five copies of it.
    window = batch_for(agent, TEAM_OBSERVATIONS, TEAM_ACTIONS, 1)
    expected = jax.tree.map(lambda x: np.repeat(x, 5, 1), window)
    key = jax.random.key(0)

    def sample():
        replay = buffer.init()
        for time in range(agent.window):
            replay = buffer.add(replay, take(window, (time, 0)))
        return buffer.sample(replay, key, 5, agent.window)

    batch = jax.jit(sample)()
    chex.assert_trees_all_equal(batch, expected)
    learn = jax.jit(lambda batch: agent.update(agent.init(key), batch, key))
    chex.assert_trees_all_equal(learn(batch), learn(expected))
