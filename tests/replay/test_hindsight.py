"""Which goals hindsight replay picks, and what it recomputes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnrl.core.types import Transition
from fnrl.replay.buffer import ReplayBuffer
from fnrl.replay.hindsight import Hindsight
from tests.replay.filling import KEY, example, fill

# Time:       0  1  2  3  4  5  6  7  8  9  10 11 12
EPISODES = [[0, 1, 2, 3, 4], [5, 6, 7], [8, 9, 10], [11, 12]]
CRASH, SUCCESS = 7, 10  # the first episode is truncated, and the last still goes on
OLDEST = 2  # the ring has overwritten the rows before it


def judge(achieved, desired, info):
    reached = (achieved == desired)[..., 0]
    return reached - jnp.float32(1), reached, jnp.ones_like(reached)


def sampled(strategy, window=None, fraction=1.0):
    """The goal that the step at time t achieves is t + 100. Only the third episode's own goal is reached."""
    time = np.arange(13, dtype=np.float32)[:, None, None]
    desired = np.where(np.isin(time, EPISODES[2]), np.float32(SUCCESS + 100), np.float32(-1))
    now, then = ({"achieved_goal": time + 99 + later, "desired_goal": desired} for later in (0, 1))
    t = time[..., 0]
    reward = np.float32(-1) + (t == SUCCESS) - np.float32(5) * (t == CRASH)
    rows = Transition(now, t, reward, then, (t == CRASH) | (t == SUCCESS), t == 4)
    store = ReplayBuffer(example(rows), 11, 1, 5000, window, hindsight=Hindsight(strategy, fraction, judge))
    batch = jax.device_get(jax.jit(store.draw)(fill(store, rows), KEY).rows)
    np.testing.assert_array_equal(batch.observation["desired_goal"], batch.next_observation["desired_goal"])
    return batch, batch.action.astype(int), batch.observation["desired_goal"][..., 0].astype(int) - 100


@pytest.mark.parametrize(
    ("strategy", "allowed"),
    [
        ("future", lambda t, episode: [j for j in episode if j >= t]),
        ("final", lambda t, episode: episode[-1:]),
        ("episode", lambda t, episode: [j for j in episode if j >= OLDEST]),
    ],
)
def test_goals_are_drawn_evenly_from_the_right_steps_and_rewards_and_ends_follow_them(strategy, allowed):
    batch, time, goal = sampled(strategy)
    for episode in EPISODES:
        for t in set(episode) - set(range(OLDEST)):
            found, counts = np.unique(goal[time == t], return_counts=True)
            assert found.tolist() == allowed(t, episode)
            assert counts.min() > 0.7 * counts.max()
    np.testing.assert_array_equal(batch.reward, (goal == time) - 1 - 5 * (time == CRASH))
    np.testing.assert_array_equal(batch.terminated, (goal == time) | (time == CRASH))
    np.testing.assert_array_equal(batch.truncated, (time == 4) | ((time == SUCCESS) & (goal != time)))


def test_four_rows_in_five_are_relabelled():
    _, time, goal = sampled("final", fraction=0.8)
    kept = np.isin(goal, [-101, SUCCESS])
    assert kept[::5].all()
    assert (np.isin(time, EPISODES[2]) == kept).reshape(-1, 5)[:, 1:].all()


def test_the_rows_of_a_window_share_a_goal_within_each_episode():
    batch, time, goal = sampled("future", window=4)
    episode = np.repeat(range(4), [len(each) for each in EPISODES])
    np.testing.assert_array_equal(episode[goal], episode[time])
    np.testing.assert_array_equal(np.diff(goal, axis=0) != 0, np.diff(episode[time], axis=0) != 0)
    assert (goal[0] >= time[0]).all()
    np.testing.assert_array_equal(batch.terminated, (goal == time) | (time == CRASH))
