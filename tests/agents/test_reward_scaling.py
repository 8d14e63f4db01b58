import chex
import jax
import numpy as np
import pytest

import fnrl
from tests.agents.tools import KEY, start
from tests.batches import ACTIONS, OBSERVATIONS, TEAM_ACTIONS, TEAM_OBSERVATIONS, batch_for
from tests.running import replay, rows, saved, tiny, train

SOLO = (OBSERVATIONS, ACTIONS)


def after_four_steps(agent):
    """With gamma = 1/2, and an end at the third step, the returns are 4, 6, 2 and 8: their variance is 5."""
    state, returns = start(agent), np.zeros(1, np.float32)
    for reward, done in ((4, False), (4, False), (2, True), (7, False)):
        state, returns = agent.observe_rewards(state, returns, np.float32([reward]), np.array([done]))
    assert returns == 8
    return state


@pytest.mark.parametrize(("bound", "divisor"), [(None, 5**0.5), (5, 5**0.5), (2, 4)])
def test_the_divisor_is_the_returns_spread_unless_the_largest_would_pass_the_bound(bound, divisor):
    agent = fnrl.sac(*SOLO, hidden=[], gamma=0.5, normalize_rewards=True, return_bound=bound)
    assert after_four_steps(agent).auxiliary["reward_statistics"].reward_divisor == pytest.approx(divisor)


@pytest.mark.parametrize("make", [fnrl.td3, fnrl.ppo])
def test_an_update_only_divides_and_leaves_the_statistics_alone(make):
    agent = make(*SOLO, hidden=[4], gamma=0.5, normalize_rewards=True, return_bound=2)
    plain = make(*SOLO, hidden=[4], gamma=0.5)
    state, batch = after_four_steps(agent), batch_for(agent, *SOLO, 1 if agent.window else 8)
    stepped, metrics = jax.jit(agent.update)(state, batch, KEY)
    expected, _ = jax.jit(plain.update)(start(plain), batch._replace(reward=batch.reward / 4), KEY)
    chex.assert_trees_all_close(stepped.critic, expected.critic, atol=1e-6)
    chex.assert_trees_all_equal((stepped.normalizer, stepped.hyper), (state.normalizer, state.hyper))
    assert metrics["reward_divisor"] == 4


def test_the_bound_holds_whatever_the_reward_scale():
    agent = fnrl.sac(*SOLO, hidden=[], gamma=0.5, normalize_rewards=True, return_bound=2, reward_scale=10)
    assert 8 * after_four_steps(agent).auxiliary["reward_statistics"].reward_scale == pytest.approx(2)


def test_q_is_in_the_envs_units():
    agent = fnrl.sac(*SOLO, hidden=[4], gamma=0.5, normalize_rewards=True, return_bound=2)
    batch = batch_for(agent, *SOLO)
    scaled, unscaled = (
        agent.q(s, batch.observation, batch.action) for s in (after_four_steps(agent), start(agent))
    )
    np.testing.assert_allclose(scaled, 4 * unscaled, rtol=1e-6)


def test_an_absent_agent_has_no_return():
    agent = fnrl.matd3(TEAM_OBSERVATIONS, TEAM_ACTIONS, hidden=[], normalize_rewards=True)
    state, returns = agent.observe_rewards(start(agent), {"b": 50.0}, {"a": 1.0, "c": 7.0}, {})
    assert returns == {"a": 1, "b": 50, "c": 7}
    assert state.auxiliary["reward_statistics"].reward_divisor == pytest.approx(3)


@pytest.mark.parametrize("suite", ["gymnasium", "builtin"])
def test_a_run_stores_raw_rewards_and_follows_each_copys_own_return(suite):
    agent = {"name": "ddpg", "normalize_rewards": True, "gamma": 0.9}
    env = {"suite": suite, "id": "Pendulum-v1", "count": 2}
    train(tiny(env, agent, replay={"capacity": 420}, train={"steps": 420, "warmup": 400}, log={"every": 420}))
    stored = replay("run")
    assert stored["truncated"].sum() == 2
    returns = [np.zeros(2)]
    for reward, done in zip(stored["reward"].T, stored["truncated"].T, strict=True):
        returns.append(0.9 * ~done * returns[-1] + reward)
    np.testing.assert_allclose(saved("run")["returns"][0], returns[-1], rtol=1e-5)
    assert saved("run")["agent.auxiliary.reward_statistics.reward_divisor"] == pytest.approx(
        np.std(returns[1:]), rel=1e-4
    )
    assert rows("run")[-1]["reward_divisor"] == pytest.approx(np.std(returns[1:]), rel=0.1)


def test_ppo_refuses_a_memory_of_scaled_rewards():
    with pytest.raises(fnrl.ConfigError, match="the scale moves during a rollout"):
        fnrl.ppo(*SOLO, memory="gru", previous_reward=True, normalize_rewards=True)
