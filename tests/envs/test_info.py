"""What an env's `info` says at an episode's end reaches `Outcome.info`."""

from functools import partial

import jax
import numpy as np
import pytest

import fnrl
from fnrl.core.trees import take
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.episodes import Episodes
from fnrl.envs.host.pool import make_pool
from fnrl.envs.info import MISSING
from fnrl.envs.jax.parallel import ParallelJaxEnvs
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.envs.make import make_env
from fnrl.envs.random_actions import random_action
from tests.envs import odd_envs
from tests.envs.playing import try_one_step
from tests.toy_envs import Counting

TEAM_KEYS = ("distance", "collisions", "absent")
TEAM_INFO = [0.5, (2 + 5 + 6) / 3, 7, MISSING]


def some_action(task):
    return random_action(task, np.random.default_rng(0))


def last_outcome(config, keys):
    """It also checks every step against `env.example`, from which a driver makes its buffers."""
    env = make_env(config, info_keys=keys)
    env = env if isinstance(env, HostEnv) else SteppedJaxEnv(env)
    env.reset(0)
    while True:
        outcome = env.step(some_action(env.task))
        assert jax.tree.map(np.shape, outcome) == jax.tree.map(np.shape, env.example)
        assert not outcome.diverged
        if outcome.over:
            return outcome


def reporting(info, **more):
    return EnvConfig(factory=partial(odd_envs.Reporting, info), **more)


@pytest.mark.parametrize(
    ("info", "success"),
    [
        ({"is_success": True}, 1),
        ({"success": np.float32(0)}, 0),
        ({"is_success": np.array([True]), "success": 0}, 1),
        ({"success": "the door is open"}, MISSING),
        ({"success": None}, MISSING),
        ({}, MISSING),
    ],
)
def test_success_comes_first_and_then_each_key(info, success):
    outcome = last_outcome(reporting(info), ["absent", "distance"])
    np.testing.assert_array_equal(outcome.info, [success, MISSING, 3])


@pytest.mark.parametrize("value", ["far", [1, 2], {"x": 1}])
def test_a_key_that_holds_no_number_is_named(value):
    with pytest.raises(fnrl.ConfigError, match=r"`log\.info` names `position`"):
        last_outcome(reporting({"position": value}), ["position"])


def test_a_team_gives_the_mean_of_what_each_agent_reported_at_its_own_end():
    outcome = last_outcome(EnvConfig(factory=odd_envs.ReportingTeam), TEAM_KEYS)
    np.testing.assert_allclose(outcome.info, TEAM_INFO)


@pytest.mark.parametrize(
    ("factory", "keys", "expected"),
    [
        (odd_envs.JaxReporting, ("absent", "distance"), [1, MISSING, 3]),
        (odd_envs.JaxReporting, (), [1]),
        (odd_envs.JaxReportingTeam, TEAM_KEYS, [0.5, (1 + 3) / 2, 7, MISSING]),
        ("fnrl.envs.builtin.cue:Cue", ("distance",), [MISSING, MISSING]),
    ],
)
def test_a_jax_env_may_return_info(factory, keys, expected):
    outcome = last_outcome(EnvConfig(suite="jax", factory=factory), keys)
    np.testing.assert_array_equal(outcome.info, expected)


def test_a_jax_envs_key_that_holds_no_number_is_named_before_training():
    env = make_env(EnvConfig(suite="jax", factory=odd_envs.JaxReporting), info_keys=["position"])
    with pytest.raises(fnrl.ConfigError, match=r"`log\.info` names `position`"):
        try_one_step(env)


def test_a_jax_teams_stored_state_does_not_depend_on_the_keys():
    config = EnvConfig(suite="jax", factory=odd_envs.JaxReportingTeam)
    before = make_env(config)
    after = make_env(config, info_keys=["distance"])
    key = jax.random.key(0)
    actions = jax.tree.map(lambda x: x[None], some_action(before.task))
    states = ParallelJaxEnvs(before, 1).reset(key)[0]
    infos = []
    for env in (before, *[after] * 5):
        states, outcome = jax.jit(ParallelJaxEnvs(env, 1).step)(key, states, actions)
        infos += outcome.info[outcome.over].tolist()
    assert infos == [[0.5, 2], [0.5, 2]]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_pools_episode_keeps_its_info_across_the_reset(workers):
    config = reporting({"is_success": True}, workers=workers)
    task = make_env(config).task
    episodes = Episodes(
        make_pool(config, False, 3, ["distance"]), make_env(config, info_keys=["distance"]), [0], 3
    )
    try:
        episodes.start()
        batch = [episodes.step(np.stack([some_action(task)] * 3)) for _ in range(3)][-1]
        outcomes = [take(batch, copy) for copy in range(3)]
    finally:
        episodes.pool.close()
    assert [(each.info.tolist(), each.observation[0]) for each in outcomes] == [([1, 3], 0)] * 3


@pytest.mark.parametrize("factory", [odd_envs.ReportingTeam, odd_envs.SnapshottingTeam])
def test_a_resume_keeps_the_report_of_an_agent_that_had_left(factory):
    config = EnvConfig(factory=factory)
    task = make_env(config).task
    first, second = (
        Episodes(make_pool(config, False, 1, keys), make_env(config, info_keys=keys), [0], 1)
        for keys in (["distance"], TEAM_KEYS)
    )
    first.start()
    for _ in range(4):
        outcome = take(first.step(take(some_action(task), None)), 0)
    observations = jax.tree.map(lambda x: x[None], outcome.observation)
    assert second.restore(range(1), first.record(range(1)), observations) == {}
    for _ in range(2):
        outcome = take(second.step(take(some_action(task), None)), 0)
    np.testing.assert_allclose(outcome.info, TEAM_INFO)


def test_a_pool_adopts_a_first_copy_and_closes_it_once():
    closed = []

    class Closing(Counting):
        def close(self):
            closed.append(self)

    config = EnvConfig(factory=Closing)
    first = make_env(config)
    make_pool(config, False, 2, first=first).close()
    first.close()
    assert len(closed) == 2
    assert closed[0] is first.env
