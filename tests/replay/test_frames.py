"""Replay that keeps each frame once gives the samples of one that keeps whole stacks."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from fnrl.core.trees import byte_size, take
from fnrl.core.types import Transition
from fnrl.replay.buffer import ReplayBuffer
from fnrl.replay.frames import Frames, slots_for
from fnrl.replay.priorities import Priorities
from tests.replay.filling import KEY, assert_equal, ends, example, fill, through_arrays

DEPTH = 3


def stacked_rows(steps, copies):
    generator = np.random.default_rng(1)
    terminated, truncated = ends(steps, copies, chance=0.15)
    now, then = np.zeros((2, steps, copies, DEPTH, 2), np.uint8)
    for copy in range(copies):
        stack = None
        for t in range(steps):
            stack = stack or [generator.integers(1, 256, 2)] * DEPTH
            now[t, copy] = stack
            stack = then[t, copy] = [*stack[1:], generator.integers(1, 256, 2)]
            stack = None if terminated[t, copy] or truncated[t, copy] else stack
    number = generator.random((steps, copies), np.float32)
    return Transition({"a": now}, number, number, {"a": then}, terminated, truncated)


def stores(rows, window, length=20, slots=None):
    copies = rows.reward.shape[1]
    plain = ReplayBuffer(example(rows), length, copies, 500, window)
    row = example(rows)._replace(observation=take(example(rows).observation, 0), next_observation=None)
    length += DEPTH - 1
    return plain, replace(plain, example=row, length=length, frames=Frames(DEPTH, slots or length, DEPTH - 1))


@pytest.mark.parametrize("window", [None, 4])
def test_samples_equal_a_plain_stores_across_episode_ends_and_the_write_head(window):
    rows = stacked_rows(50, 2)
    both = stores(rows, window)
    states = [jax.jit(store.init)() for store in both]
    step = jax.jit(
        lambda store, state, row: (new := store.add(state, row), store.draw(new, KEY)), static_argnums=0
    )
    for t in range(50):
        states, samples = zip(
            *(step(*pair, take(rows, t)) for pair in zip(both, states, strict=True)), strict=True
        )
        assert_equal(*samples)
    assert_equal(
        *(jax.jit(both[1].draw)(own, KEY) for own in (states[1], through_arrays(both[1], states[1])))
    )


def test_priorities_never_draw_the_rows_that_only_complete_stacks():
    rows = stacked_rows(50, 2)
    store = replace(stores(rows, 2)[1], priorities=Priorities("lap", 0.4, 0.4, 1))
    drawn = jax.jit(store.draw)(fill(store, rows), KEY).rows
    assert set(np.ravel(drawn.reward[0])) == set(rows.reward[30:49].ravel())


def test_where_episodes_are_too_short_for_their_slots_only_truncated_last_rows_are_left_out():
    rows = stacked_rows(50, 2)
    plain, frames = stores(rows, None, slots=2)
    state = fill(frames, rows)
    expected = jax.jit(plain.draw)(fill(plain, rows), KEY).rows
    for own in (state, through_arrays(frames, state)):
        found = jax.jit(frames.draw)(own, KEY).rows
        assert_equal(found.observation, expected.observation)
        differs = (found.next_observation["a"] != expected.next_observation["a"]).any((1, 2))
        assert differs.any()
        np.testing.assert_array_equal(~found.valid, differs & ~found.terminated)


def test_an_episode_that_a_resume_cuts_short_ends_its_stacks():
    first, second = stacked_rows(7, 2), stacked_rows(9, 2)
    samples = []
    for store in stores(first, 3):
        state = jax.jit(store.end_episodes)(fill(store, first), np.array([True, True]))
        samples.append(jax.jit(store.draw)(fill(store, second, state), KEY))
    assert_equal(*samples)


def test_a_stack_of_four_84x84_frames_takes_under_8_kb_a_row():
    frame = np.zeros((84, 84), np.uint8)
    row = Transition(frame, np.zeros(6, np.float32), np.float32(0), None, np.False_, np.False_)
    store = ReplayBuffer(row, 10_003, 1, frames=Frames(4, slots_for(frame, 10_003), 3))
    assert byte_size(jax.eval_shape(store.init)) / 10_000 < 7_600
