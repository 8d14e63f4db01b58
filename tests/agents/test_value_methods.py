"""The value-based methods' worked examples, and what they learn from a game that can be solved by hand."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fnrl
from fnrl.core.returns import lambda_returns
from tests.batches import ACTIONS, OBSERVATIONS, TEAM_ACTIONS, TEAM_OBSERVATIONS

ONE_HOT = Box(0, 1, (3,))


def test_q_lambda_reads_each_steps_own_next_value_and_bootstraps_at_a_time_limit():
    reward, next_value, discount = jnp.array([1.0, 0, 2]), jnp.array([1.0, 3, 5]), jnp.full(3, 0.9)
    found = lambda_returns(reward, discount, next_value, jnp.zeros(3, bool), 0.5)
    np.testing.assert_allclose(found, [3.37375, 4.275, 6.5], rtol=1e-6)
    found = lambda_returns(reward, discount, next_value, jnp.array([False, True, False]), 0.5)
    np.testing.assert_allclose(found, [2.665, 2.7, 6.5], rtol=1e-6)


def test_munchausens_worked_target(float64):
    agent = fnrl.dqn(ONE_HOT, Discrete(2), hidden=(), munchausen=True)
    table = {"head": {"kernel": jnp.array([[[1, 1.03], [2, 2], [0, 0]]]), "bias": jnp.zeros((1, 2))}}
    state = agent.init(jax.random.key(0))._replace(critic=table, target_critic=table)
    row = fnrl.Transition(np.eye(3)[:1], np.array([0]), np.ones(1), np.eye(3)[1:2], *np.zeros((2, 1), bool))
    assert 1 + agent.update(state, row, jax.random.key(0), weight=np.ones(1))[1]["td_error"][
        0
    ] == pytest.approx(2.965128, abs=1e-6)


def test_each_parallel_env_draws_its_own_noise_and_evaluation_has_none():
    agent = fnrl.dqn(OBSERVATIONS, Discrete(8), hidden=(16,), noisy=True, epsilon_start=0, epsilon_final=0)
    state, seen = agent.init(jax.random.key(0)), np.ones((64, 3), np.float32)
    carry = agent.initial_carry(64)
    assert len(set(agent.act(state, seen, carry, jax.random.key(1))[0].tolist())) > 2
    assert len(set(agent.act(state, seen, carry)[0].tolist())) == 1
    narrow = fnrl.dqn(OBSERVATIONS, Discrete(8), hidden=(16,), noisy=True, noisy_sigma=0.1)
    np.testing.assert_allclose(narrow.init(jax.random.key(0)).critic["head"]["kernel_sigma"], 0.1 / 4)


@pytest.mark.parametrize(("name", "earns"), [("vdn", 7), ("qmix", 8)])
def test_the_two_step_game(name, earns):
    """The first agent chooses between a game that pays 7, and one that pays 8 only if both then choose 1."""
    payoffs, shown = np.float32([[[7, 7], [7, 7]], [[0, 1], [1, 8]]]), np.eye(3, dtype=np.float32)
    game, idle, first, second = np.array([*itertools.product((0, 1), repeat=4)], np.int32).T
    seen = np.stack([shown[0 * game], shown[1 + game], 0 * shown[game]])
    ended = np.stack([game < 0, game >= 0])
    fields = [
        seen[:2],
        None,
        np.stack([0 * game, payoffs[game, first, second] / 2]),
        seen[1:],
        ended,
        ended & False,
    ]
    batch = fnrl.Transition(*(dict.fromkeys("ab", own) for own in fields))
    batch = batch._replace(action={"a": np.stack([game, first]), "b": np.stack([idle, second])})
    settings = {"memory": "none", "hidden": (32,), "sequence_length": 2, "td_lambda": 0, "target_every": 20}
    agent = getattr(fnrl, name)(
        *(dict.fromkeys("ab", own) for own in (ONE_HOT, Discrete(2))), critic_lr=3e-3, **settings
    )
    state, _ = jax.lax.scan(
        lambda state, key: (agent.update(state, batch, key)[0], None),
        agent.init(jax.random.key(0)),
        jax.random.split(jax.random.key(1), 1_500),
    )

    def greedy(stage):
        return agent.act(state, dict.fromkeys("ab", shown[stage]), agent.initial_carry())[0]

    chosen = int(greedy(0)["a"])
    assert payoffs[chosen, *map(int, greedy(1 + chosen).values())] == earns


@pytest.mark.parametrize("name", ["rainbow", "pqn", "idqn", "vdn", "qmix", "pqn_vdn"])
def test_continuous_actions_are_refused_with_a_method_that_takes_them(name):
    is_alone = name in ("rainbow", "pqn")
    spaces = (OBSERVATIONS, ACTIONS) if is_alone else (TEAM_OBSERVATIONS, TEAM_ACTIONS)
    with pytest.raises(
        fnrl.ConfigError, match=f"{name} needs Discrete.*Try {'sac' if is_alone else 'mappo'}"
    ):
        getattr(fnrl, name)(*spaces)
