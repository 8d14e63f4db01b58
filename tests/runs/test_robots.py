"""What PPO for robots adds to a run: the adaptive rate, the tanh policy, and staggered first episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import integrate

import fnrl
from fnrl.algorithms.common.distributions import tanh_gaussian
from fnrl.cli import main
from fnrl.spaces.actions import BoxActions
from tests.marks import slow_unless
from tests.running import assert_resumes_and_scores_the_same, replay, rows, saved, tiny, train

PPO = {"name": "ppo", "rollout_length": 5, "epochs": 2, "minibatch_size": 4, "adaptive_kl": 0.01}
LIMIT = 7
SHORT = {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": LIMIT}, "stagger": True}
ENVS = {
    "jax": SHORT | {"suite": "builtin"},
    "host": SHORT,
    "jax team": {
        "suite": "builtin",
        "id": "simple_spread-v4",
        "kwargs": {"max_cycles": LIMIT},
        "stagger": True,
    },
    "host team": {
        "suite": "pettingzoo",
        "id": "simple_spread-v4",
        "kwargs": {"max_cycles": LIMIT},
        "stagger": True,
    },
}


@pytest.mark.parametrize("name", slow_unless(["host"], list(ENVS)))
def test_the_adapted_rate_and_the_staggered_episodes_survive_a_resume(name):
    agent = PPO | ({"name": "ippo", "share_parameters": False} if "team" in name else {"box_policy": "tanh"})
    assert_resumes_and_scores_the_same(tiny(ENVS[name] | {"count": 2}, agent))
    rates = [array for key, array in saved("run").items() if "adapted_lr" in key]
    assert (np.concatenate(rates) > 1e-3).all()
    assert rows("run")[-1]["adapted_lr"] > 1e-3


@pytest.mark.parametrize("name", slow_unless(["jax", "host"], list(ENVS)))
def test_only_the_first_episodes_are_cut_short_and_no_log_counts_them(name):
    count, steps = 16, 3 * LIMIT
    agent = "maddpg" if "team" in name else "ddpg"
    loop = {"steps": count * steps, "warmup": count * steps}
    config = tiny(ENVS[name] | {"count": count}, agent, train=loop, replay={"capacity": count * steps})
    train(config, {"eval.episodes": 0})
    stored = replay("run")
    assert not stored["terminated"].any()
    ends = [np.flatnonzero(own.reshape(steps, -1).all(1)) + 1 for own in stored["truncated"]]
    assert len({own[0] for own in ends}) > 3
    assert all(own[0] <= LIMIT and (np.diff(own) == LIMIT).all() for own in ends)
    logged = [row for row in rows("run") if "episodes" in row]
    assert {row["episode_length"] for row in logged} == {LIMIT}
    assert sum(row["episodes"] for row in logged) == sum(len(own) - (own[0] < LIMIT) for own in ends)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("output", [(0.3, 0.0), (-2.5, 1.0)])
def test_the_tanh_policys_probabilities_add_up_and_give_its_entropy(output):
    policy, output = tanh_gaussian(BoxActions(Box(-1, 1, (1,), np.float64))), jnp.array(output)
    log_prob = jax.jit(lambda action: policy.log_prob(output, jnp.full(1, action)))
    inside, _ = integrate.quad(lambda action: np.exp(log_prob(action)), -0.999, 0.999)
    assert inside + np.exp(log_prob(-1.0)) + np.exp(log_prob(1.0)) == pytest.approx(1, abs=1e-6)
    std = np.log1p(np.exp(output[1])) + 0.001
    before_tanh = np.random.default_rng(0).normal(output[0], std, 10**6)
    entropy = np.log(std * np.sqrt(2 * np.pi * np.e)) - 2 * np.log(np.cosh(before_tanh)).mean()
    assert policy.entropy(output) == pytest.approx(entropy, abs=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["agent.adaptive_kl=0.01", "agent.lr_schedule=linear"], "`agent.lr_schedule=constant`"),
        (["agent.box_policy=tanh", "agent.initial_log_std=-1"], "does nothing without"),
        (["env.randomize=true"], "playground suite"),
        (["env.stagger=true", "env.factory=tests.toy_envs:Walk"], "declares none"),
        (["agent.shards=5"], "do not divide into `agent.shards`"),
    ],
)
def test_a_mistake_is_named(words, message, capsys):
    assert main(["check", "ppo-pendulum", *words]) == 2
    assert message in capsys.readouterr().err


def test_the_tanh_policy_refuses_integers():
    with pytest.raises(fnrl.ConfigError, match="floats"):
        fnrl.ppo(Box(0, 1, (1,)), Box(0, 5, (1,), np.int32), box_policy="tanh")
