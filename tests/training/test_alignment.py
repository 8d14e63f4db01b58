"""What ends up in replay, seen through envs that count."""

from fractions import Fraction
from itertools import cycle

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fnrl
from fnrl.training.iteration import ACT, key_for
from fnrl.training.schedule import Schedule
from tests.running import replay, rows, saved, tiny, train
from tests.toy_envs import Counting


def test_copies_of_lengths_2_and_3_store_their_true_last_observations():
    lengths = cycle([5, 5, 2, 3])  # the trial's env and evaluation's come first
    config = tiny({"factory": lambda: Counting(next(lengths), width=5000), "count": 2}, train={"steps": 12})
    result, stored = train(config), replay("run")
    assert_array_equal(stored["observation"][..., -1], [[0, 1, 0, 1, 0, 1], [0, 1, 2, 0, 1, 2]])
    assert_array_equal(stored["next_observation"], stored["observation"] + 1)
    assert_array_equal(stored["truncated"], [[0, 1, 0, 1, 0, 1], [0, 0, 1, 0, 0, 1]])
    assert not stored["terminated"].any()
    assert (stored["observation"].dtype, stored["reward"].dtype) == (np.float32, np.float32)
    assert ((stored["action"] >= 10) & (stored["action"] <= 12)).all()
    assert (rows("run")[-1]["episodes"], result.returns[0]) == (5, 5)
    assert rows("run")[-1]["episode_return"] == rows("run")[-1]["episode_length"] == pytest.approx(12 / 5)


@pytest.mark.parametrize(("terminates", "true_q"), [(True, 1), (False, 2)])
def test_the_trainer_finds_a_probe_envs_true_q(terminates, true_q):
    env = {"factory": Counting, "kwargs": {"length": 1, "terminates": terminates}}
    config = tiny(
        env,
        {"name": "ddpg", "gamma": 0.5, "tau": 0.5, "critic_lr": 0.01, "noise_scale": 2},
        network={"hidden": []},
    )
    # The probe shows 1 after its only step, but Q is only ever fitted at 0, so hide the count.
    config["env"]["wrappers"] = [
        lambda env: gymnasium.wrappers.TransformObservation(env, np.zeros_like, None)
    ]
    train(config, {"train.updates_per_step": 20})
    assert rows("run")[-1]["q"] == pytest.approx(true_q, abs=0.01)


@pytest.mark.slow
def test_agents_that_leave_and_join():
    settings = {"name": "masac", "critic_input": "state", "n_step": 2, "sequence_length": 3, "burn_in": 1}
    result = train(
        tiny(
            "ComingAndGoing", settings, network={"memory": "gru", "memory_size": 4, "previous_reward": True}
        ),
        {"train.steps": 18},
    )
    stored = {name: array[0, 6:12].T for name, array in replay("run").items()}
    assert_array_equal(
        stored["observation.present"], [[1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0], [0, 0, 0, 1, 1, 1]]
    )
    assert_array_equal(stored["reward"], [[1, 2, 0, 0, 0, 0], [1, 2, 3, 4, 5, 0], [0, 0, 0, 4, 5, 6]])
    assert np.argwhere(stored["terminated"]).tolist() == [[0, 1]]
    assert np.argwhere(stored["truncated"]).tolist() == [[1, 4], [2, 5]]
    assert stored["next_observation.present"][1, 4], "a truncated agent is bootstrapped"
    assert_array_equal(stored["next_observation.state"][0], [1, 2, 3, 4, 5, 6])
    # The score of `c` counts what it was paid as it joined, though no transition holds that.
    assert result.summary["runs"][0]["agent_returns"] == {"a": 3, "b": 15, "c": 18}
    assert (rows("run")[-1]["episode_return/a"], rows("run")[-1]["episode_return"]) == (3, 12)

    assert fnrl.evaluate("run")["return"] == 12
    policy = fnrl.load_policy("run")
    action, _ = policy.act({"b": [3], "c": [3]}, policy.initial_carry(), reward={"b": 3})
    assert action.keys() == {"b", "c"}
    with pytest.raises(fnrl.ConfigError, match="reward="):
        policy.act({"b": [3]}, policy.initial_carry())


@pytest.mark.usefixtures("true_float32")
def test_carries_and_noise_last_across_chunks_and_reset_at_their_own_copys_end():
    lengths = cycle([5, 5, 2, 3])
    env = {"factory": lambda: Counting(next(lengths)), "count": 2}
    agent = {"name": "ddpg", "noise": "ou", "ou_theta": 0, "actor_lr": 0}
    train(
        tiny(env, agent, network={"memory": "rnn", "previous_action": False}),
        {"log.every": 1, "train.steps": 8, "agent.sequence_length": 2},
    )
    state, policy = saved("run"), fnrl.load_policy("run")
    after_0 = policy.act([0], policy.initial_carry())[1]
    expected = [after_0["memory"], policy.act([1], after_0)[1]["memory"]]
    np.testing.assert_allclose(state["carry.memory"][0], expected, atol=1e-6)

    draws = [0.1 * jax.random.normal(key_for(state["seed"][0], ACT, step), (2, 1)) for step in (3, 4)]
    np.testing.assert_allclose(state["carry.noise"][0], [draws[1][0], draws[0][1] + draws[1][1]], atol=1e-6)


@pytest.mark.parametrize("copies", [1, 3, 16])
@pytest.mark.parametrize("ratio", [Fraction(1, 10), Fraction(1), Fraction(5, 2)])
def test_the_update_ratio_means_the_same_whatever_the_number_of_copies(copies, ratio):
    schedule = Schedule(copies, warmup=40, every=1, ratio=ratio)
    assert sum(schedule.step_plan(i + 1)[0] for i in range(240 // copies)) == 200 * ratio


def test_updates_come_in_bursts_after_the_warm_up():
    orders = [Schedule(1, warmup=2, every=3, ratio=Fraction(1)).step_plan(i) for i in range(1, 9)]
    assert orders == [
        (0, True),
        (0, False),
        (0, False),
        (0, False),
        (3, False),
        (0, False),
        (0, False),
        (3, False),
    ]
