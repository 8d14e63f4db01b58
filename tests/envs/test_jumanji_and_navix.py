"""The adapters against the real packages."""

import jax
import numpy as np
import pytest

from tests.running import replay, tiny, train

pytestmark = pytest.mark.slow


def stored(suite, id, agent="dqn", **kwargs):
    """What a random policy met."""
    config = tiny({"suite": suite, "id": id, "kwargs": kwargs}, agent, replay={"capacity": 200})
    result = train(config, {"train.steps": 120, "train.warmup": 110})
    assert result.summary["status"] == "finished"
    return {name: rows[0, :110] for name, rows in replay("run").items()}


def test_jumanjis_time_limit_is_truncation_and_its_masks_are_obeyed():
    rows = stored("jumanji", "Snake-v1", time_limit=4)  # in which only an illegal move could end a game
    assert not rows["terminated"].any()
    assert rows["truncated"].nonzero()[0].tolist() == list(range(3, 110, 4))


def test_jumanjis_own_end_is_termination_and_a_mask_of_combinations_is_one_choice():
    rows = stored("jumanji", "Minesweeper-v0")
    assert rows["terminated"].any()
    assert not rows["truncated"].any()
    assert rows["action"].max() > 10


@pytest.mark.parametrize(("suite", "id"), [("jumanji", "Game2048-v1"), ("navix", "Navix-Empty-5x5-v0")])
def test_the_same_actions_give_the_suites_own_rewards_and_ends(suite, id):
    from fnrl.envs.jax.timesteps import Jumanji, Navix

    ours, key = (Jumanji if suite == "jumanji" else Navix)(id), jax.random.key(0)
    our_step, their_step = jax.jit(ours.full_step), jax.jit(ours.env.step)
    state, theirs, paid = ours.reset(key)[0], ours.env.reset(jax.random.key_data(key)), 0
    for action in np.int32([2, 2, 1, 2, 2]):
        step = our_step(key, state, action)
        theirs = their_step(theirs[0] if suite == "jumanji" else theirs, action)
        timestep = theirs[1] if suite == "jumanji" else theirs
        ended = timestep.last() if suite == "jumanji" else timestep.is_termination()
        assert (step.reward, step.terminated) == (timestep.reward, ended)
        state, paid = step.state, paid + step.reward
    assert paid > 0


def test_navixs_time_limit_is_truncation():
    rows = stored("navix", "Navix-Empty-8x8-v0", max_steps=5, observation_fn="symbolic_first_person")
    assert not rows["terminated"].any()
    assert rows["truncated"].nonzero()[0].tolist() == list(range(4, 110, 5))
